package geminga.compat;

import static geminga.compat.Broker.becomes;

import java.util.concurrent.Callable;

/** Takes one policy through its life, at each level that it has, with two different values. */
final class Policy<T> {
  interface Get<T> {
    T from(String name) throws Exception;
  }

  interface GetApplied<T> {
    T from(String topic, boolean applied) throws Exception;
  }

  interface Put<T> {
    void on(String name, T value) throws Exception;
  }

  interface Remove {
    void from(String name) throws Exception;
  }

  private record Level<T>(String name, Get<T> get, Put<T> put, Remove remove) {
    void set(T value) throws Exception {
      put.on(name, value);
      reads(value);
    }

    void reads(T value) throws Exception {
      becomes(value, () -> get.from(name));
    }
  }

  private final Operator test;
  private final T first;
  private final T second;
  private T unset;
  private Level<T> namespace;
  private Level<T> topic;

  Policy(Operator test, T first, T second) {
    this.test = test;
    this.first = first;
    this.second = second;
  }

  /** For the few that do not read back as null, in the steps that follow. */
  Policy<T> unsetIs(T value) {
    unset = value;
    return this;
  }

  Policy<T> onNamespace(Get<T> get, Put<T> put, Remove remove) throws Exception {
    namespace = exercise(new Level<>(test.namespace, get, put, remove));
    return this;
  }

  /** For those that can only be set back to their default. */
  Policy<T> onNamespace(Get<T> get, Put<T> put) throws Exception {
    return onNamespace(get, put, name -> put.on(name, unset));
  }

  Policy<T> onTopic(Get<T> get, Put<T> put, Remove remove) throws Exception {
    topic = exercise(new Level<>(test.topic, get, put, remove));
    return this;
  }

  /** The topic's value outranks the namespace's, and with neither the broker's applies. */
  void applied(GetApplied<T> get, T ofBroker) throws Exception {
    Callable<T> applied = () -> get.from(test.topic, true);
    namespace.set(first);
    becomes(first, applied);
    topic.reads(unset);
    topic.set(second);
    becomes(second, applied);
    namespace.reads(first);
    topic.remove.from(test.topic);
    becomes(first, applied);
    namespace.remove.from(test.namespace);
    becomes(ofBroker, applied);
  }

  private Level<T> exercise(Level<T> level) throws Exception {
    level.reads(unset);
    level.set(first);
    level.set(second);
    level.remove.from(level.name);
    level.reads(unset);
    return level;
  }
}
