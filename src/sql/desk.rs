//! The broker's side of a query: it gives the worker what the caller may see, and passes its lines on.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    ops::RangeInclusive,
    pin::pin,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{Mutex, Semaphore, mpsc},
    task::JoinSet,
};

use super::{
    SqlError,
    wire::{self, MAX_LINE_BYTES, Opened, Order, PAGES_AHEAD, Page, Question, UNASKED, to_json},
};
use crate::{
    auth::Caller,
    broker::{Access, Authorizer, Broker, BrokerError},
    names::{NamespaceName, TopicName},
};

/// Scans that one query has under way. A table takes one for each thread.
const MAX_SCANS: usize = 1024;

pub enum End {
    Done,
    HungUp,
}

#[derive(Clone)]
struct Answers(Arc<Mutex<OwnedWriteHalf>>);

impl Answers {
    /// A worker that has gone is noticed by reading.
    async fn send(&self, tag: u32, body: &[u8]) {
        let header = wire::header(tag, body.len());
        let mut frame = Buf::chain(&header[..], body);
        let _ = self.0.lock().await.write_all_buf(&mut frame).await;
    }
}

pub struct Desk {
    broker: Broker,
    caller: Caller,
    answers: Answers,
    /// The logs of the topics that the caller has been allowed.
    allowed: BTreeSet<TopicName>,
    /// By a scan's tag, the pages that it may send.
    credits: HashMap<u32, Arc<Semaphore>>,
    /// Scans take turns, so that few pages are in the broker's memory.
    reads: Arc<Semaphore>,
    scans: JoinSet<Result<(), BrokerError>>,
}

async fn read_frame(socket: &mut BufReader<OwnedReadHalf>) -> io::Result<(u32, Vec<u8>)> {
    let (tag, length) = wire::read_header(socket.read_u64().await?.to_be_bytes());
    if length > MAX_LINE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await?;
    Ok((tag, body))
}

fn broken(cause: impl std::fmt::Display) -> SqlError {
    BrokerError::Unavailable(format!("the query has broken down: {cause}")).into()
}

impl Desk {
    pub async fn serve(
        broker: Broker,
        caller: Caller,
        socket: UnixStream,
        order: &Order,
        lines: &mpsc::Sender<Result<Bytes, SqlError>>,
    ) -> Result<End, SqlError> {
        let (from, to) = socket.into_split();
        let mut own = Self {
            broker,
            caller,
            answers: Answers(Arc::new(to.into())),
            allowed: BTreeSet::new(),
            credits: HashMap::new(),
            reads: Semaphore::new(2 * order.threads).into(),
            scans: JoinSet::new(),
        };
        own.answers.send(UNASKED, &to_json(order)).await;
        let mut frames = pin!(stream::unfold(BufReader::new(from), async |mut it| {
            Some((read_frame(&mut it).await, it))
        }));
        loop {
            let frame = tokio::select! {
                Some(frame) = frames.next() => frame,
                Some(ended) = own.scans.join_next() => {
                    ended.map_err(broken)??;
                    continue;
                }
            };
            match frame {
                Ok((UNASKED, line)) => drop(lines.send(Ok(line.into())).await),
                Ok((tag, body)) => match serde_json::from_slice(&body).map_err(broken)? {
                    Question::Done => return Ok(End::Done),
                    question => own.answer(tag, question).await?,
                },
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(SqlError::Query(format!(
                        "a row has up to {MAX_LINE_BYTES} bytes of JSON"
                    )));
                }
                Err(_) => return Ok(End::HungUp),
            }
        }
    }

    async fn answer(&mut self, tag: u32, question: Question) -> Result<(), SqlError> {
        let (broker, caller) = (&self.broker, &self.caller);
        let answer = match question {
            // Or any role could use the machine's memory and time.
            Question::MayRunAlone => {
                to_json(&broker.authorize(caller, Access::ManageBroker).await?)
            }
            Question::List { only, has_topics } => to_json(&self.list(only, has_topics).await?),
            Question::Open(topic) => to_json(&self.open(&topic).await?),
            Question::Scan { logs, times } => return self.begin_scan(tag, logs, times),
            Question::More => {
                self.credits.get(&tag).inspect(|it| it.add_permits(1));
                return Ok(());
            }
            Question::Stop => {
                self.credits.remove(&tag).inspect(|it| it.close());
                return Ok(());
            }
            Question::Failed(reason) => return Err(SqlError::Query(reason)),
            Question::Done => return Ok(()),
        };
        self.answers.send(tag, &answer).await;
        Ok(())
    }

    /// The topics that the caller may consume, or their namespaces.
    async fn list(
        &self,
        only: Option<NamespaceName>,
        has_topics: bool,
    ) -> Result<BTreeSet<(String, String)>, BrokerError> {
        let (broker, mut found) = (&self.broker, BTreeSet::new());
        let mut authorizer = Authorizer::new(broker, &self.caller);
        let namespaces = match only {
            Some(only) => vec![only],
            None => broker.all_namespaces().await,
        };
        for namespace in namespaces {
            for log in broker.topics(&namespace).await? {
                let topic = log.as_partition().map_or(log, |(whole, _)| whole);
                let local = if has_topics { topic.local() } else { "" };
                let row = (namespace.to_string(), local.to_owned());
                if !topic.is_system() && authorizer.check(Access::Inspect(&topic)).await.is_ok() {
                    found.insert(row);
                }
            }
        }
        Ok(found)
    }

    async fn open(&mut self, topic: &TopicName) -> Result<Opened, BrokerError> {
        let broker = &self.broker;
        (broker.authorize(&self.caller, Access::Inspect(topic))).await?;
        let logs = broker.kind(topic).await?.logs(topic)?;
        self.allowed.extend(logs.iter().cloned());
        let versions = broker.schemas(topic).await?.into_iter();
        let schemas = versions.map(|it| (it.number, STANDARD.encode(it.schema.encode_to_vec())));
        Ok(Opened {
            logs,
            schemas: schemas.collect(),
        })
    }

    fn begin_scan(
        &mut self,
        tag: u32,
        logs: Vec<TopicName>,
        times: RangeInclusive<u64>,
    ) -> Result<(), SqlError> {
        if let Some(log) = logs.iter().find(|it| !self.allowed.contains(it)) {
            return Err(broken(format!("it has not opened {log}")));
        }
        if self.credits.len() >= MAX_SCANS {
            return Err(SqlError::Query(format!(
                "a query has up to {MAX_SCANS} scans under way"
            )));
        }
        let credit = Arc::new(Semaphore::new(PAGES_AHEAD));
        self.credits.insert(tag, credit.clone());
        let (broker, answers) = (self.broker.clone(), self.answers.clone());
        let reads = self.reads.clone();
        self.scans.spawn(async move {
            let (mut windows, mut bytes_stored) = (Vec::new(), 0);
            for log in &logs {
                let window = broker.window(log, times.clone()).await?;
                bytes_stored += window.bytes();
                windows.push(window);
            }
            for (log, mut window) in windows.into_iter().enumerate() {
                let mut is_over = false;
                while !is_over {
                    let Ok(permit) = credit.acquire().await else {
                        return Ok(());
                    };
                    permit.forget();
                    let _turn = reads.acquire().await;
                    let entries = window.next().await?;
                    is_over = entries.is_none();
                    let page = Page {
                        log,
                        bytes_read: std::mem::take(&mut window.bytes_read),
                        bytes_stored: std::mem::take(&mut bytes_stored),
                        ..Page::default()
                    };
                    let body = page.encode(&entries.unwrap_or_default());
                    answers.send(tag, &body).await;
                }
            }
            answers.send(tag, &[]).await;
            Ok(())
        });
        Ok(())
    }
}
