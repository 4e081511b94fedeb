import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.lang.reflect.*;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.Set;
import java.util.concurrent.*;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.*;
import java.util.concurrent.locks.LockSupport;
import java.util.jar.JarFile;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;
import org.apache.pulsar.functions.api.Record;
import org.apache.pulsar.functions.api.SerDe;
import org.slf4j.Logger;
import org.slf4j.helpers.MessageFormatter;

/**
 * Runs one instance of a Java function on the official client. An input is acknowledged only once everything that was sent
 * for it is confirmed. It is one file, since `java` compiles no more as it starts.
 */
@SuppressWarnings("unchecked")
public final class Runner {
  static final ObjectMapper JSON = new ObjectMapper();
  static final int MAX_OPEN_JOBS = 10_000;

  final Control control;
  final JsonNode config;
  final String guarantee;
  final Code code;
  final PulsarClient client;
  final Map<List<Object>, Producer<Object>> producers = new ConcurrentHashMap<>();
  final List<Consumer<Object>> consumers = new CopyOnWriteArrayList<>();
  final Semaphore room = new Semaphore(MAX_OPEN_JOBS);
  final Counts counts = new Counts();
  final Context context;
  final Codec output;
  volatile Job current;
  /** Keeps results off the client's own threads, which must not wait for a new producer. */
  final Executor finisher = Executors.newSingleThreadExecutor();
  /** Unconfirmed sends from other threads, which may be for any input that is under way. */
  final Set<CompletableFuture<?>> strays = ConcurrentHashMap.newKeySet();
  /** When each producer that has a name was last used. */
  final Map<Object, Long> used = new ConcurrentHashMap<>();

  public static void main(String[] arguments) throws IOException {
    Control control = new Control();
    try {
      new Runner(control).run();
    } catch (Throwable error) {
      control.fail(error);
    }
    Runtime.getRuntime().halt(0);
  }

  Runner(Control control) throws Exception {
    this.control = control;
    config = control.briefing;
    guarantee = text("processingGuarantees");
    code = new Code(Path.of("code", text("package")), text("className"));
    ClientBuilder builder = PulsarClient.builder().serviceUrl(text("url")).tlsTrustCertsFilePath(text("trust"));
    if (text("token") != null) {
      builder.authentication(AuthenticationFactory.token(text("token")));
    }
    client = builder.build();
    context = proxy(Context.class, new Surroundings(this)::answer);
    output = code.codec(text("outputSerdeClassName"), text("outputSchemaType"), code.type(text("outputTypeClassName"), 1),
        config.path("schemas").path(String.valueOf(text("output"))).textValue());
    if (text("logTopic") != null) {
      producer(text("logTopic"), (Schema<Object>) (Schema<?>) Schema.BYTES, null);
    }
  }

  String text(String key) {
    return config.path(key).textValue();
  }

  interface Answers {
    Object answer(Object self, Method method, Object[] arguments) throws Throwable;
  }

  /** Goes by the names of methods, so that it fits every release of the API. */
  static <T> T proxy(Class<T> type, Answers answers) {
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, answers::answer));
  }

  void run() throws Exception {
    Thread.currentThread().setContextClassLoader(code.loader);
    if (code.function instanceof Function<?, ?> own) {
      own.initialize(context);
    }
    List<Thread> threads = new ArrayList<>();
    for (Iterator<String> topics = config.get("inputSpecs").fieldNames(); topics.hasNext(); ) {
      String topic = topics.next();
      JsonNode spec = config.get("inputSpecs").get(topic);
      Class<?> type = code.type(text("inputTypeClassName"), 0);
      Codec codec = code.codec(spec.path("serdeClassName").textValue(), spec.path("schemaType").textValue(), type,
          config.path("schemas").path(topic).textValue());
      Consumer<Object> consumer = subscribe(topic, spec, codec);
      consumers.add(consumer);
      threads.add(new Thread(() -> serve(consumer, codec)));
    }
    control.say("ready", true);
    threads.forEach(Thread::start);
    while (!control.stopping.await(1, TimeUnit.SECONDS)) {
      control.say("counts", counts.report());
      if (!used.isEmpty()) {
        releaseNames();
      }
    }
    for (Thread thread : threads) {
      thread.join();
    }
    room.acquire(MAX_OPEN_JOBS);
    if (code.function instanceof Function<?, ?> own) {
      own.close();
    }
    client.close();
  }

  Consumer<Object> subscribe(String topic, JsonNode spec, Codec codec) throws PulsarClientException {
    ConsumerBuilder<Object> builder = client.newConsumer(codec.schema)
        .subscriptionName(text("subName"))
        .subscriptionType(SubscriptionType.valueOf(text("subscriptionType")))
        .subscriptionInitialPosition(SubscriptionInitialPosition.valueOf(config.path("subscriptionPosition").asText("Latest")))
        .consumerName(text("name") + "-" + config.get("instance"))
        .receiverQueueSize(spec.path("receiverQueueSize").asInt(1000))
        .enableBatchIndexAcknowledgment(true)
        .negativeAckRedeliveryDelay(1, TimeUnit.SECONDS)
        .ackTimeout(config.hasNonNull("timeoutMs") ? Math.max(config.get("timeoutMs").asLong(), 1000) : 0, TimeUnit.MILLISECONDS);
    if (guarantee.equals("ATMOST_ONCE")) {
      builder.acknowledgmentGroupTime(0, TimeUnit.SECONDS).isAckReceiptEnabled(true);
    }
    if (config.hasNonNull("maxMessageRetries")) {
      // The client wants at least one.
      int retries = Math.max(config.get("maxMessageRetries").asInt(), 1);
      builder.deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(retries).deadLetterTopic(text("deadLetterTopic")).build());
    }
    return (spec.path("regexPattern").asBoolean() ? builder.topicsPattern(topic) : builder.topic(topic)).subscribe();
  }

  void serve(Consumer<Object> consumer, Codec codec) {
    try {
      while (control.stopping.getCount() > 0) {
        Message<Object> message = consumer.receive(200, TimeUnit.MILLISECONDS);
        if (message != null) {
          room.acquire();
          handle(new Job(consumer, message, codec));
        }
      }
    } catch (Throwable error) {
      control.fail(error);
    }
  }

  synchronized void handle(Job job) {
    long began = System.nanoTime();
    current = job;
    counts.begin();
    if (guarantee.equals("ATMOST_ONCE")) {
      job.consumer.acknowledgeAsync(job.message).join();
    }
    CompletableFuture<?> result;
    try {
      Object input = code.takesRecords ? job : job.getValue();
      Object value = code.function instanceof Function<?, ?> own
          ? ((Function<Object, Object>) own).process(input, context)
          : ((java.util.function.Function<Object, Object>) code.function).apply(input);
      result = value instanceof CompletableFuture<?> later ? later : CompletableFuture.completedFuture(value);
      if (guarantee.equals("EFFECTIVELY_ONCE")) {
        result.join();
      }
    } catch (Exception error) {
      result = CompletableFuture.failedFuture(error);
    }
    result.thenAcceptAsync(value -> sendResult(job, value), result.isDone() ? Runnable::run : finisher).whenComplete((ignored, error) -> {
      strays.forEach(job::await);
      counts.end(error, System.nanoTime() - began);
      job.settle(error);
    });
  }

  void sendResult(Job job, Object result) {
    Record<Object> record = result instanceof Record<?> own ? (Record<Object>) own : null;
    String topic = record == null ? text("output") : record.getDestinationTopic().orElse(text("output"));
    if (result == null || topic == null) {
      return;
    }
    Codec codec = record != null && record.getSchema() != null ? new Codec(record.getSchema(), null) : output;
    boolean once = guarantee.equals("EFFECTIVELY_ONCE");
    String source = job.message.getTopicName();
    TypedMessageBuilder<Object> message = producer(topic, codec.schema, once ? text("id") + "-" + source : null).newMessage();
    Record<Object> model = record == null ? job : record;
    if (record != null || config.path("forwardSourceMessageProperty").asBoolean(true)) {
      Optional.ofNullable(model.getProperties()).ifPresent(message::properties);
    }
    // A result that is repeated has to reach the same partition.
    model.getKey().or(() -> Optional.of(source).filter(it -> once)).ifPresent(message::key);
    model.getEventTime().ifPresent(message::eventTime);
    if (once) {
      message.sequenceId(job.getRecordSequence().orElseThrow());
    }
    message.property("__pfn_input_topic__", source);
    message.property("__pfn_input_msg_id__", Base64.getEncoder().encodeToString(job.message.getMessageId().toByteArray()));
    job.await(message.value(codec.encode(record == null ? result : record.getValue())).sendAsync());
  }

  Producer<Object> producer(String topic, Schema<Object> schema, String name) {
    // Functions make a new schema for each message.
    Object kind = schema.getSchemaInfo() == null ? schema.getClass() : schema.getSchemaInfo();
    List<Object> key = Arrays.asList(topic, kind, name);
    while (true) {
      try {
        Producer<Object> producer = open(key, topic, schema, name);
        if (name != null) {
          used.put(key, System.nanoTime());
        }
        return producer;
      } catch (CompletionException error) {
        if (name == null || !(error.getCause() instanceof PulsarClientException.ProducerBusyException)) {
          throw error;
        }
        // The instance that had this input before has yet to let go.
        releaseNames();
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(200));
      }
    }
  }

  /** Another instance needs the name of a producer whose input has moved there. */
  synchronized void releaseNames() {
    used.forEach((key, nanos) -> {
      if (System.nanoTime() - nanos > TimeUnit.SECONDS.toNanos(2)) {
        used.remove(key);
        Producer<Object> producer = producers.remove(key);
        producer.flushAsync().thenCompose(flushed -> producer.closeAsync()).join();
      }
    });
  }

  Producer<Object> open(List<Object> wanted, String topic, Schema<Object> schema, String name) {
    return producers.computeIfAbsent(wanted, key -> {
      // Deduplication judges a batch as a whole, and one that is made again may differ.
      ProducerBuilder<Object> builder = client.newProducer(schema).topic(topic).sendTimeout(0, TimeUnit.SECONDS)
          .blockIfQueueFull(true).enableBatching(name == null).batcherBuilder(BatcherBuilder.KEY_BASED);
      return (name == null ? builder : builder.producerName(name)).createAsync().join();
    });
  }

  /** An input, and how many things have yet to end before it is settled. */
  final class Job implements Record<Object> {
    final Consumer<Object> consumer;
    final Message<Object> message;
    final Codec codec;
    final AtomicInteger open = new AtomicInteger(1);
    volatile boolean failed;

    Job(Consumer<Object> consumer, Message<Object> message, Codec codec) {
      this.consumer = consumer;
      this.message = message;
      this.codec = codec;
    }

    <T> CompletableFuture<T> await(CompletableFuture<T> send) {
      if (open.getAndUpdate(count -> count > 0 ? count + 1 : 0) > 0) {
        send.whenComplete((ignored, error) -> {
          counts.system.addAndGet(error == null ? 0 : 1);
          settle(error);
        });
      }
      return send;
    }

    void settle(Throwable error) {
      if (error != null && guarantee.equals("EFFECTIVELY_ONCE")) {
        // Later results must not overtake this input's.
        control.fail(error);
      }
      if (error != null) {
        failed = true;
      }
      if (open.decrementAndGet() > 0) {
        return;
      }
      if (failed && !guarantee.equals("ATMOST_ONCE")) {
        fail();
      } else if (!guarantee.equals("ATMOST_ONCE") && !guarantee.equals("MANUAL") && config.path("autoAck").asBoolean(true)) {
        ack();
      }
      room.release();
    }

    @Override public Object getValue() { return codec.serde == null ? message.getValue() : codec.serde.deserialize(message.getData()); }
    @Override public Optional<String> getTopicName() { return Optional.of(message.getTopicName()); }
    @Override public Optional<String> getKey() { return Optional.ofNullable(message.getKey()); }
    @Override public Schema<Object> getSchema() { return codec.schema; }
    @Override public Optional<Long> getEventTime() { return Optional.of(message.getEventTime()).filter(it -> it > 0); }
    @Override public Optional<String> getPartitionId() { return getTopicName(); }
    @Override public Optional<Integer> getPartitionIndex() { return Optional.of(id().getPartitionIndex()); }
    @Override public Map<String, String> getProperties() { return message.getProperties(); }
    @Override public Optional<Message<Object>> getMessage() { return Optional.of(message); }
    @Override public void ack() { consumer.acknowledgeAsync(message); }
    @Override public void fail() { consumer.negativeAcknowledge(message); }

    MessageIdAdv id() {
      return (MessageIdAdv) message.getMessageId();
    }

    /** Rises through an input's partition, so that deduplication knows a result that is repeated. */
    @Override public Optional<Long> getRecordSequence() {
      long ledger = id().getLedgerId();
      long entry = id().getEntryId();
      long index = Math.max(id().getBatchIndex(), 0);
      if ((ledger >> 24 | entry >> 26 | index >> 13) != 0) {
        throw new IllegalStateException("the id " + id() + " is too large for a sequence number");
      }
      return Optional.of(ledger << 39 | entry << 13 | index);
    }
  }

  /** Either the client's schema does the work, or a SerDe beside a schema of bytes. */
  record Codec(Schema<Object> schema, SerDe<Object> serde) {
    Object encode(Object value) {
      return serde == null ? value : serde.serialize(value);
    }
  }

  /** The user's jar. */
  static final class Code {
    static final Map<Class<?>, Schema<?>> PRIMITIVES = Map.of(
        String.class, Schema.STRING, byte[].class, Schema.BYTES, ByteBuffer.class, Schema.BYTEBUFFER, Integer.class, Schema.INT32,
        Long.class, Schema.INT64, Short.class, Schema.INT16, Byte.class, Schema.INT8, Double.class, Schema.DOUBLE,
        Float.class, Schema.FLOAT, Boolean.class, Schema.BOOL);

    final ClassLoader loader;
    final Object function;
    final Type[] types;
    final boolean takesRecords;

    Code(Path jar, String className) throws Exception {
      List<URL> urls = new ArrayList<>(List.of(jar.toUri().toURL()));
      try (JarFile archive = new JarFile(jar.toFile())) {
        // A NAR has its libraries inside. Their names there are not used.
        for (var entry : Collections.list(archive.entries())) {
          if (entry.getName().matches("META-INF/bundled-dependencies/.*\\.jar")) {
            Path copy = Path.of("bundled-" + urls.size() + ".jar");
            Files.copy(archive.getInputStream(entry), copy);
            urls.add(copy.toUri().toURL());
          }
        }
      }
      loader = new URLClassLoader(urls.toArray(URL[]::new), Context.class.getClassLoader());
      function = make(className);
      types = arguments(function.getClass(), Map.of());
      if (types == null) {
        throw new IllegalArgumentException(className + " implements neither Pulsar's Function nor java.util.function.Function");
      }
      takesRecords = raw(types[0]) == Record.class;
    }

    Object make(String className) throws ReflectiveOperationException {
      Constructor<?> constructor = loader.loadClass(className).getDeclaredConstructor();
      constructor.setAccessible(true);
      return constructor.newInstance();
    }

    static Class<?> raw(Type type) {
      return type instanceof ParameterizedType generic ? raw(generic.getRawType()) : type instanceof Class<?> own ? own : Object.class;
    }

    /** The input's and the output's type, wherever among its ancestors they are given. */
    static Type[] arguments(Type type, Map<Type, Type> known) {
      Class<?> own = raw(type);
      Map<Type, Type> bound = new HashMap<>();
      for (int at = 0; type instanceof ParameterizedType generic && at < own.getTypeParameters().length; at++) {
        Type given = generic.getActualTypeArguments()[at];
        bound.put(own.getTypeParameters()[at], known.getOrDefault(given, given));
      }
      if (own == Function.class || own == java.util.function.Function.class) {
        return Arrays.stream(own.getTypeParameters()).map(it -> bound.getOrDefault(it, Object.class)).toArray(Type[]::new);
      }
      List<Type> parents = new ArrayList<>(List.of(own.getGenericInterfaces()));
      Optional.ofNullable(own.getGenericSuperclass()).ifPresent(parents::add);
      return parents.stream().map(it -> arguments(it, bound)).filter(Objects::nonNull).findFirst().orElse(null);
    }

    Class<?> type(String named, int side) throws ClassNotFoundException {
      Type type = types[side];
      while (type instanceof ParameterizedType generic && (raw(type) == Record.class || raw(type) == CompletableFuture.class)) {
        type = generic.getActualTypeArguments()[0];
      }
      return named == null ? raw(type) : Class.forName(named, false, loader);
    }

    Codec codec(String serde, String schema, Class<?> type, String registered) throws ReflectiveOperationException {
      if (serde != null) {
        return new Codec((Schema<Object>) (Schema<?>) Schema.BYTES, (SerDe<Object>) make(serde));
      }
      boolean isGeneric = org.apache.pulsar.client.api.schema.GenericObject.class.isAssignableFrom(type);
      boolean isProtobuf = type.getSuperclass() != null && type.getSuperclass().getName().contains(".protobuf.");
      String usual = isGeneric ? "AUTO_CONSUME" : type == Void.class || type == Object.class ? "BYTES"
          : registered != null && registered.matches("AVRO|JSON|PROTOBUF.*") ? registered : isProtobuf ? "PROTOBUF" : "JSON";
      Object found = PRIMITIVES.containsKey(type) && (schema == null || !schema.contains(".")) ? PRIMITIVES.get(type)
          : switch (schema == null ? usual : schema.toUpperCase(Locale.ROOT)) {
            case "BYTES", "NONE" -> Schema.BYTES;
            case "JSON" -> Schema.JSON(type);
            case "AVRO" -> Schema.AVRO(type);
            case "AUTO", "AUTO_CONSUME" -> Schema.AUTO_CONSUME();
            case "PROTOBUF", "PROTOBUF_NATIVE" -> Schema.class.getMethod(schema.toUpperCase(Locale.ROOT), Class.class).invoke(null, type);
            default -> make(schema);
          };
      return found instanceof SerDe<?> ? codec(schema, null, type, null) : new Codec((Schema<Object>) found, null);
    }
  }

  /** What `Context` answers. */
  static final class Surroundings {
    final Runner runner;
    final Map<String, Object> userConfig;
    final Logger logger = proxy(Logger.class, this::log);

    Surroundings(Runner runner) {
      this.runner = runner;
      userConfig = JSON.convertValue(runner.config.get("userConfig"), new TypeReference<>() {});
    }

    Object answer(Object self, Method method, Object[] given) throws Throwable {
      String name = method.getName();
      if (name.endsWith("Async")) {
        try {
          return CompletableFuture.completedFuture(state(name.replace("Async", ""), given));
        } catch (IllegalStateException error) {
          return CompletableFuture.failedFuture(error);
        }
      }
      return switch (name) {
        case "getTenant" -> runner.text("tenant");
        case "getNamespace" -> runner.text("namespace");
        case "getFunctionName", "toString" -> runner.text("name");
        case "getFunctionId" -> runner.text("id");
        case "getFunctionVersion" -> runner.text("version");
        case "getInstanceId" -> runner.config.get("instance").asInt();
        case "getNumInstances" -> runner.config.get("parallelism").asInt();
        case "getInputTopics" -> JSON.convertValue(runner.config.get("inputSpecs"), Map.class).keySet();
        case "getOutputTopic" -> runner.text("output");
        case "getOutputSchemaType" -> runner.text("outputSchemaType");
        case "getCurrentRecord" -> runner.current;
        case "getLogger" -> logger;
        case "getPulsarClient" -> runner.client;
        case "getSecret" -> runner.config.get("secrets").path((String) given[0]).asText(null);
        case "getUserConfigMap" -> userConfig;
        case "getUserConfigValue" -> Optional.ofNullable(userConfig.get(given[0]));
        case "getUserConfigValueOrDefault" -> userConfig.getOrDefault(given[0], given[1]);
        case "recordMetric" -> runner.counts.metrics.size() < 100 || runner.counts.metrics.containsKey(given[0])
            ? runner.counts.metrics.put((String) given[0], (Double) given[1]) : null;
        case "fatal" -> runner.control.fail((Throwable) given[0]);
        case "newOutputMessage" -> message((String) given[0], (Schema<Object>) given[1]);
        case "newOutputRecordBuilder" -> org.apache.pulsar.functions.api.utils.FunctionRecord.from((Context) self, (Schema<?>) given[0]);
        case "publish" -> {
          String schema = given.length > 2 && !"".equals(given[2]) ? (String) given[2] : null;
          Codec codec = runner.code.codec(null, schema, given[1].getClass(), null);
          yield message((String) given[0], codec.schema).value(codec.encode(given[1])).sendAsync().thenAccept(id -> {});
        }
        default -> state(name, given);
      };
    }

    /** One whose send the current input waits for. */
    TypedMessageBuilder<Object> message(String topic, Schema<Object> schema) {
      TypedMessageBuilder<Object> real = runner.producer(topic, schema, null).newMessage();
      return proxy(TypedMessageBuilder.class, (self, method, given) -> {
        try {
          Object result = method.invoke(real, given);
          if (result instanceof CompletableFuture<?> send && Thread.holdsLock(runner)) {
            runner.current.await(send);
          } else if (result instanceof CompletableFuture<?> send) {
            runner.strays.add(send);
            send.whenComplete((id, error) -> runner.strays.remove(send));
          }
          return result == real ? self : result;
        } catch (InvocationTargetException error) {
          throw error.getCause();
        }
      });
    }

    Object state(String name, Object[] given) throws InterruptedException {
      Control control = runner.control;
      return switch (name) {
        case "getState" -> Optional.ofNullable(control.state(given[0], "get", true)).map(ByteBuffer::wrap).orElse(null);
        case "getCounter" -> Optional.ofNullable(control.state(given[0], "get", true)).map(it -> ByteBuffer.wrap(it).getLong()).orElse(0L);
        case "incrCounter" -> control.state(given[0], "add", given[1]);
        case "deleteState" -> control.state(given[0], "delete", true);
        case "putState" -> {
          // As in Pulsar, from its start, since functions often do not flip it.
          ByteBuffer buffer = ((ByteBuffer) given[1]).duplicate().position(0);
          byte[] value = new byte[buffer.remaining()];
          buffer.get(value);
          yield control.state(given[0], "put", value);
        }
        default -> throw new UnsupportedOperationException("Geminga does not support Context." + name);
      };
    }

    Object log(Object self, Method method, Object[] given) throws Throwable {
      String level = method.getName();
      if (method.isDefault()) {
        return InvocationHandler.invokeDefault(self, method, given);
      }
      if (!List.of("info", "warn", "error").contains(level)) {
        return method.getReturnType() == String.class ? runner.text("name") : level.matches("is(Info|Warn|Error)Enabled");
      }
      int first = given[0] instanceof org.slf4j.Marker ? 1 : 0;
      Object[] rest = Arrays.copyOfRange(given, first + 1, given.length);
      var line = MessageFormatter.arrayFormat((String) given[first], method.isVarArgs() ? (Object[]) rest[0] : rest);
      String text = line.getMessage() + (line.getThrowable() == null ? "" : ": " + line.getThrowable());
      level = level.toUpperCase(Locale.ROOT);
      System.err.println(java.time.Instant.now() + " " + level + " " + text);
      if (runner.text("logTopic") != null) {
        runner.producer(runner.text("logTopic"), (Schema<Object>) (Schema<?>) Schema.BYTES, null).newMessage()
            .property("loglevel", level).value(text.getBytes(StandardCharsets.UTF_8)).sendAsync();
      }
      return null;
    }
  }

  static final class Counts {
    final AtomicLong system = new AtomicLong();
    final Map<String, Double> metrics = new ConcurrentHashMap<>();
    final Deque<Map<String, Object>> latest = new ArrayDeque<>();
    final Deque<long[]> minute = new ArrayDeque<>(List.of(new long[5]));
    long received;
    long succeeded;
    long failed;
    long busyNanos;
    long lastMs;

    synchronized void begin() {
      received++;
      lastMs = System.currentTimeMillis();
    }

    synchronized void end(Throwable error, long nanos) {
      busyNanos += nanos;
      if (error == null) {
        succeeded++;
        return;
      }
      failed++;
      Throwable cause = error instanceof CompletionException ? error.getCause() : error;
      cause.printStackTrace();
      latest.addFirst(Map.of("exceptionString", String.format("%.1000s", cause), "timestampMs", lastMs));
      if (latest.size() > 10) {
        latest.removeLast();
      }
    }

    static Map<String, Object> between(long[] then, long[] now) {
      return new HashMap<>(Map.of("received", now[0] - then[0], "succeeded", now[1] - then[1], "userExceptions", now[2] - then[2],
          "systemExceptions", now[3] - then[3], "busyMs", (now[4] - then[4]) / 1e6));
    }

    synchronized Map<String, Object> report() {
      long[] now = {received, succeeded, failed, system.get(), busyNanos};
      minute.addLast(now);
      Map<String, Object> report = between(new long[5], now);
      report.put("lastMinute", between(minute.size() > 60 ? minute.removeFirst() : minute.getFirst(), now));
      report.putAll(Map.of("latest", List.copyOf(latest), "lastMs", lastMs, "metrics", metrics));
      return report;
    }
  }

  /** Lines of JSON on what were standard input and output. What the function prints is logged. */
  static final class Control {
    final PrintStream out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);
    final CountDownLatch stopping = new CountDownLatch(1);
    final BlockingQueue<JsonNode> answers = new LinkedBlockingQueue<>();
    final JsonNode briefing;

    Control() throws IOException {
      BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      System.setOut(System.err);
      System.setIn(InputStream.nullInputStream());
      briefing = JSON.readTree(in.readLine());
      new Thread(() -> {
        try {
          for (String line; (line = in.readLine()) != null; ) {
            JsonNode said = JSON.readTree(line);
            if (said.has("stop")) {
              stopping.countDown();
            } else {
              answers.add(said);
            }
          }
        } catch (IOException error) {
          fail(error);
        }
      }).start();
    }

    void say(String word, Object value) {
      out.println(JSON.<JsonNode>valueToTree(Map.of(word, value)));
    }

    Object fail(Throwable error) {
      error.printStackTrace();
      say("error", String.valueOf(error instanceof InvocationTargetException ? error.getCause() : error));
      Runtime.getRuntime().halt(1);
      return null;
    }

    synchronized byte[] state(Object key, String verb, Object value) throws InterruptedException {
      say("state", Map.of("key", key, verb, value));
      JsonNode answer = answers.take();
      if (answer.has("error")) {
        throw new IllegalStateException(answer.get("error").asText());
      }
      return answer.hasNonNull("value") ? Base64.getDecoder().decode(answer.get("value").asText()) : null;
    }
  }
}
