//! SQL, WebSocket, Functions and the console.

use super::MAX;

settings! {
    Doors, "SQL, WebSocket, Functions and console":

    /// Answer queries, in a build that has SQL.
    "sqlEnabled" sql_enabled: bool = "true";
    /// Threads of each query, at a lower priority than messaging. 0 is half of the cores.
    "sqlThreads" sql_threads: u32 = "0", 0..=1024;
    /// The memory of one query's process.
    "sqlMaxMemoryMB" sql_memory_mb: u32 = "1024", 128..=MAX;
    /// The longest that a query runs.
    "sqlQueryTimeoutSeconds" sql_timeout_seconds: u32 = "600", 1..=MAX;
    /// Queries that run at once. More get 429.
    "sqlMaxConcurrentQueries" sql_queries: u32 = "4", 1..=1024;

    /// Serve the WebSocket API on the web ports.
    "webSocketServiceEnabled" web_socket_enabled: bool = "true";
    /// The largest frame that a client may send.
    "webSocketMaxTextFrameSize" web_socket_frame_bytes: u32 = "1048576", 128..=MAX;
    /// A socket that is silent for half of this is pinged, and for all of it closed.
    "webSocketSessionIdleTimeoutMillis" web_socket_idle_ms: u32 = "300000", 100..=MAX;
    /// Open sockets. More get 503.
    "webSocketMaxConnections" web_socket_connections: u32 = "20000", 1..=10_000_000;
    /// Origins whose pages may open sockets without a token, such as `https://app.example`, or `*`.
    "webSocketAllowedOrigins" web_socket_origins: Vec<String> = "";

    /// Run Pulsar Functions. They are users' code, with this process's rights on the machine.
    "functionsWorkerEnabled" functions_enabled: bool = "false";
    /// The Python that runs them. It needs `pulsar-client`.
    "functionsPythonCommand" python_command: String = "python3";
    /// The `java` of a JDK, 17 or later.
    "functionsJavaCommand" java_command: String = "java";
    /// Has `pulsar-client`, `pulsar-functions-api` and `jackson-databind` with what they need, as in `/opt/pulsar-jars/*`.
    "functionsJavaClassPath" java_class_path: Option<String> = "";
    /// The largest upload.
    "functionsMaxPackageSizeMB" package_mb: u32 = "100", 1..=1024;
    /// Instances of all functions together.
    "functionsMaxInstances" most_instances: u32 = "256", 1..=10_000;

    /// Show the console at the root of the web ports.
    "webConsoleEnabled" console_enabled: bool = "true";
}
