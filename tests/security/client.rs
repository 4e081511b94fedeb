//! Clients that bring credentials.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use prost::{Message, encoding};
use serde_json::Value;

use crate::{
    keys::token,
    support::{
        Broker, Connection, PATIENCE, Producer, Subscribe,
        proto::{base_command::Type, command_subscribe::InitialPosition, *},
        wire,
    },
};

/// The addresses of one scheme in the ready line.
pub fn ports(log: &str, scheme: &str) -> Vec<SocketAddr> {
    let line = log.lines().find(|line| line.contains(" is ready on "));
    let prefix = format!("{scheme}://");
    let words = line.expect("the ready line").split(' ');
    words
        .filter_map(|word| word.strip_prefix(&prefix)?.parse().ok())
        .collect()
}

pub fn hello(method: &str, data: &str) -> CommandConnect {
    CommandConnect {
        protocol_version: Some(21),
        auth_method_name: Some(method.into()),
        auth_data: Some(data.as_bytes().to_vec()),
        ..Default::default()
    }
}

/// A refusal must be an authentication error that ends the connection. Its text is returned.
#[track_caller]
pub fn log_in(address: SocketAddr, hello: CommandConnect) -> Result<Connection, String> {
    let mut connection = Connection::open(address);
    connection.send(hello);
    let first = connection.try_read().map_err(|_| "closed")?.command;
    let Some(error) = first.error else {
        assert!(first.connected.is_some());
        return Ok(connection);
    };
    assert_eq!(
        (error.request_id, error.error()),
        (u64::MAX, ServerError::AuthenticationError)
    );
    assert!(connection.until_closed().is_empty());
    Err(error.message)
}

pub fn connect_as(broker: &Broker, role: &str) -> Connection {
    log_in(broker.address, hello("token", &token(role))).unwrap()
}

pub fn look_up(
    connection: &mut Connection,
    topic: &str,
    listener: &str,
) -> CommandLookupTopicResponse {
    let answer = connection.request(|request_id| CommandLookupTopic {
        topic: topic.into(),
        request_id,
        advertised_listener_name: Some(listener.into()),
        ..Default::default()
    });
    answer.unwrap().lookup_topic_response.unwrap()
}

/// The producer's id is 1.
pub fn produce(connection: &mut Connection, topic: &str) -> Result<(), ServerError> {
    let answer = connection.request(|request_id| CommandProducer {
        request_id,
        producer_id: 1,
        ..Producer::command(topic)
    });
    answer.map(drop).map_err(|refusal| refusal.code)
}

/// The consumer's id is 1.
pub fn subscribe(connection: &mut Connection, topic: &str) -> Result<(), ServerError> {
    let answer = connection.request(|request_id| CommandSubscribe {
        request_id,
        consumer_id: 1,
        initial_position: Some(InitialPosition::Earliest.into()),
        ..Subscribe::shared(topic, "s").0
    });
    answer.map(drop).map_err(|refusal| refusal.code)
}

/// `request` is a method and a path, and `header` a whole line. The status is 0 without an answer.
pub fn http(address: SocketAddr, request: &str, header: &str, body: &str) -> (u16, Value) {
    let header = if header.is_empty() {
        "Accept: */*"
    } else {
        header
    };
    let host = if header.contains("Host: ") {
        ""
    } else {
        "Host: localhost\r\n"
    };
    let length = body.len();
    let text = format!(
        "{request} HTTP/1.1\r\n{host}Connection: close\r\n{header}\r\n\
         Content-Length: {length}\r\n\r\n{body}"
    );
    answer_on(open_with(address, &text))
}

pub fn open_with(address: SocketAddr, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(text.as_bytes()).unwrap();
    socket
}

/// Reads until the broker closes the connection.
pub fn answer_on(mut socket: TcpStream) -> (u16, Value) {
    let mut answer = String::new();
    let _ = socket.read_to_string(&mut answer);
    let status = answer.split(' ').nth(1).map_or(0, |it| it.parse().unwrap());
    let body = answer.split_once("\r\n\r\n").unwrap_or_default().1;
    (status, serde_json::from_str(body).unwrap_or_default())
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

pub fn http_as(broker: &Broker, role: &str, request: &str, body: &str) -> (u16, Value) {
    http(broker.web, request, &bearer(&token(role)), body)
}

/// A frame of any type. The envelope's field for a command has the number of its type.
pub fn frame_of(kind: Type, command: &impl Message) -> Vec<u8> {
    let mut envelope = Vec::new();
    encoding::int32::encode(1, &kind.into(), &mut envelope);
    encoding::message::encode(kind as u32, command, &mut envelope);
    wire::raw_frame(&envelope, &[])
}

/// Whether both doors take the token for the super user's. They must agree.
#[track_caller]
pub fn takes(broker: &Broker, token: &str) -> bool {
    let taken = log_in(broker.address, hello("token", token)).is_ok();
    let (status, body) = http(broker.web, "GET /admin/v2/tenants", &bearer(token), "");
    assert_eq!(status, if taken { 200 } else { 401 }, "{body}");
    taken
}
