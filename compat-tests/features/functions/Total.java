import java.util.function.Function;

/** A function of the language's own, between JSON and a primitive schema. */
public final class Total implements Function<Total.Order, Integer> {
  /** What the input topic holds. */
  public static final class Order {
    public int count;
    public int price;
  }

  @Override
  public Integer apply(Order order) {
    return order.count * order.price;
  }
}
