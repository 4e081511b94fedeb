//! A socket's consumer on one log: its permits, and which messages it has yet to acknowledge.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::{
    names::Position,
    protocol::{
        Unpacker,
        proto::{command_subscribe::SubType, *},
    },
    websocket::link::{Link, frame},
};

/// An entry that has been unpacked, and is not wholly acknowledged.
pub struct Open {
    /// Batch indexes, or -1, each with whether the socket has been sent it.
    pub left: BTreeMap<i32, bool>,
    pub chunks: Vec<Position>,
    /// When it is to be asked for again.
    pub due: Option<Instant>,
}

pub struct Part {
    pub link: Link,
    pub command: CommandSubscribe,
    pub unpacker: Unpacker,
    pub open: BTreeMap<Position, Open>,
    pub due: BTreeSet<(Instant, Position)>,
    /// Messages that the socket has been sent and has not answered.
    pub outstanding: usize,
    pub has_ended: bool,
    /// Where the broker goes on, once it has sent anything.
    pub expected: Option<Position>,
    permits: u32,
    used: u32,
}

impl Part {
    pub fn new(link: Link, command: CommandSubscribe, permits: u32) -> Self {
        let mut part = Self {
            link,
            command,
            unpacker: Unpacker::default(),
            open: BTreeMap::new(),
            due: BTreeSet::new(),
            outstanding: 0,
            has_ended: false,
            expected: None,
            permits,
            used: 0,
        };
        part.begin();
        part
    }

    /// After each attach.
    pub fn begin(&mut self) {
        self.used = 0;
        self.link.queue(&frame(&CommandFlow {
            consumer_id: 0,
            message_permits: self.permits,
        }));
    }

    /// Whether one consumer gets everything, in order.
    fn is_ordered(&self) -> bool {
        matches!(
            self.command.sub_type(),
            SubType::Exclusive | SubType::Failover
        )
    }

    /// A subscription that is not durable ends with its topic's load, and must be told where to go on.
    /// Where messages come in any order, no later place than its first is safe.
    pub fn keep_place(&mut self) {
        if self.command.start_message_id.is_some() && self.is_ordered() {
            let open = self
                .open
                .iter()
                .map(|(at, it)| *it.chunks.first().unwrap_or(at));
            let owed = open.chain(self.unpacker.first_held()).chain(self.expected);
            if let Some(first) = owed.min() {
                (self.command.start_message_id, self.expected) = (Some(first.into()), None);
            }
        }
    }

    /// Everything will come again.
    pub fn forget(&mut self) {
        (
            self.unpacker,
            self.open,
            self.due,
            self.outstanding,
            self.has_ended,
        ) = Default::default();
    }

    pub fn use_permits(&mut self, count: u32) {
        self.used += count;
        if self.used >= self.permits.div_ceil(2) {
            let message_permits = std::mem::take(&mut self.used);
            self.link.queue(&frame(&CommandFlow {
                consumer_id: 0,
                message_permits,
            }));
        }
    }

    /// An earlier time stands.
    pub fn plan(&mut self, position: Position, at: Instant) {
        if let Some(open) = self
            .open
            .get_mut(&position)
            .filter(|it| it.due.is_none_or(|due| at < due))
        {
            if let Some(later) = open.due.replace(at) {
                self.due.remove(&(later, position));
            }
            self.due.insert((at, position));
        }
    }

    /// The socket has answered for the message, one way or the other.
    pub fn release(&mut self, id: &MessageIdData) {
        let is_sent = self
            .open
            .get_mut(&id.position())
            .and_then(|it| it.left.get_mut(&id.batch_index()));
        self.outstanding -= usize::from(is_sent.is_some_and(std::mem::take));
    }

    /// The entry and its earlier chunks.
    pub fn close_entry(&mut self, position: Position) -> Vec<MessageIdData> {
        let open = self.open.remove(&position);
        if let Some(open) = &open {
            self.outstanding -= open.left.values().filter(|&&is_sent| is_sent).count();
            open.due.map(|at| self.due.remove(&(at, position)));
        }
        open.into_iter()
            .flat_map(|it| it.chunks)
            .chain([position])
            .map(Into::into)
            .collect()
    }

    /// The id may be from an earlier socket.
    pub fn acknowledge(&mut self, id: &MessageIdData) {
        self.release(id);
        let (position, index) = (id.position(), id.batch_index());
        let is_last = match self.open.get_mut(&position) {
            Some(open) => open.left.remove(&index).is_some() && open.left.is_empty(),
            None => index < 0,
        };
        let message_id = match (is_last, usize::try_from(id.batch_size())) {
            (true, _) => self.close_entry(position),
            (false, Ok(size @ ..=0x10_0000)) if (0..id.batch_size()).contains(&index) => {
                let mut ack_set = vec![-1_i64; size.div_ceil(64)];
                ack_set[index as usize / 64] &= !(1 << (index % 64));
                ack_set[(size - 1) / 64] &= (u64::MAX >> (size.wrapping_neg() % 64)).cast_signed();
                vec![MessageIdData {
                    ack_set,
                    ..position.into()
                }]
            }
            _ => return,
        };
        self.link.queue(&frame(&CommandAck {
            message_id,
            ..Default::default()
        }));
    }

    /// Returns whether everything comes again, as it does where one consumer gets all in order.
    pub fn ask_again(&mut self, now: Instant) -> bool {
        if self.due.first().is_none_or(|it| it.0 > now) {
            return false;
        }
        self.keep_place();
        let mut request = CommandRedeliverUnacknowledgedMessages::default();
        while let Some(&(_, position)) = self.due.first().filter(|it| it.0 <= now) {
            request.message_ids.extend(self.close_entry(position));
        }
        let is_ordered = self.is_ordered();
        if is_ordered {
            self.forget();
            self.command.consumer_epoch = Some(self.command.consumer_epoch() + 1);
            (request.message_ids, request.consumer_epoch) =
                (Vec::new(), self.command.consumer_epoch);
        }
        self.link.queue(&frame(&request));
        is_ordered
    }
}
