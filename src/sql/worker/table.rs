//! A topic as a table. A scan reads one log after another, a little ahead of the query.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use datafusion::{
    arrow::{
        array::{RecordBatch, RecordBatchOptions},
        datatypes::{Schema, SchemaRef},
    },
    catalog::{Session, TableProvider},
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{Expr, TableProviderFilterPushDown, TableType},
    physical_plan::{
        ExecutionPlan,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures_util::stream;
use prost::Message;

use super::{
    Job,
    columns::{self, Column, PARTITION, PUBLISH_TIME, message_id},
    pruning::Values,
    refusal,
};
use crate::{
    broker::schema::decoding::{Decoded, Decoders},
    names::TopicName,
    protocol::{Summary, Unpacker, proto},
    sql::wire::{Opened, Page, Question},
};

/// A batch ends with the entry that takes it over either.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const MAX_WARNINGS: usize = 20;

#[derive(Clone)]
pub struct Table {
    job: Arc<Job>,
    logs: Vec<TopicName>,
    decoders: Arc<Decoders>,
    columns: Vec<Column>,
    schema: SchemaRef,
    times: RangeInclusive<u64>,
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} logs", self.logs.len())
    }
}

fn partition_of(log: &TopicName) -> i32 {
    log.as_partition()
        .map_or(-1, |(_, index)| index.cast_signed())
}

fn schema_of(columns: &[Column]) -> SchemaRef {
    Schema::new(Vec::from_iter(columns.iter().map(Column::field))).into()
}

impl Table {
    pub(super) async fn open(job: &Arc<Job>, name: TopicName) -> Result<Self> {
        let Opened { logs, schemas } = job.link.ask(&Question::Open(name)).only().await?;
        let mut versions = Vec::new();
        for (number, text) in schemas {
            let bytes = STANDARD.decode(text).map_err(refusal)?;
            versions.push((number, proto::Schema::decode(&*bytes).map_err(refusal)?));
        }
        let decoders = Arc::new(Decoders::new(versions.iter().map(|it| (it.0, &it.1))));
        let columns = columns::of_topic(&decoders);
        Ok(Self {
            schema: schema_of(&columns),
            times: 0..=u64::MAX,
            job: job.clone(),
            logs,
            decoders,
            columns,
        })
    }

    /// Takes entries off the front.
    fn batch(&self, page: &mut Page, unpacker: &mut Unpacker) -> Result<RecordBatch> {
        let log = &self.logs[page.log];
        let (decodes, partition) = (
            self.columns.iter().any(Column::needs_decoding),
            partition_of(log),
        );
        let (mut values, mut rows, mut bytes) = (vec![Vec::new(); self.columns.len()], 0, 0);
        while rows < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some((position, body)) = page.take_entry()
        {
            let mut failures = Vec::new();
            if Summary::read(&body).is_ok_and(|it| !self.times.contains(&it.publish_time_ms)) {
                continue;
            }
            let unpacked = unpacker.unpack(position, &body, |message| {
                let mut add = || {
                    let mut decoded = if decodes {
                        self.decoders.read(&message)?
                    } else {
                        Decoded::default()
                    };
                    for (column, values) in self.columns.iter().zip(&mut values) {
                        values.push(column.value((partition, position), &message, &mut decoded)?);
                    }
                    Ok::<_, String>(())
                };
                match add() {
                    Ok(()) => {
                        (rows, bytes) = (rows + 1, bytes + message.payload.map_or(0, <[u8]>::len))
                    }
                    Err(why) => {
                        values.iter_mut().for_each(|it| it.truncate(rows));
                        failures.push((message.batch_index, why));
                    }
                }
            });
            failures.extend(unpacked.err().map(|why| (None, why.to_string())));
            for (index, why) in failures {
                let reason = format!(
                    "message {} of {log} cannot be decoded: {why}",
                    message_id(position, index)
                );
                if !self.job.order.request.skip_undecodable {
                    return Err(refusal(reason));
                }
                let (count, warnings) = &mut *self.job.skipped.lock();
                *count += 1;
                warnings.extend((warnings.len() < MAX_WARNINGS).then_some(reason));
            }
        }
        self.job.messages.fetch_add(rows as u64, Relaxed);
        let arrays = self
            .columns
            .iter()
            .zip(values)
            .map(|(column, values)| column.array(values));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays.collect::<Result<_, _>>()?,
            &options,
        )?)
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut own, partitions) = (self.clone(), Values::of(PARTITION, filters));
        own.times = Values::of(PUBLISH_TIME, filters).milliseconds();
        if let Some(projection) = projection {
            own.columns = projection
                .iter()
                .map(|&at| self.columns[at].clone())
                .collect();
            own.schema = schema_of(&own.columns);
        }
        let mut logs = std::mem::take(&mut own.logs);
        logs.retain(|it| partitions.contains(partition_of(it).into()));
        let count = session.config().target_partitions().min(logs.len()).max(1);
        let share = |first| {
            let logs = logs.iter().skip(first).step_by(count).cloned().collect();
            Arc::new(Self {
                logs,
                ..own.clone()
            }) as Arc<dyn PartitionStream>
        };
        let shares = (0..count).map(share).collect();
        Ok(Arc::new(StreamingTableExec::try_new(
            own.schema,
            shares,
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (logs, times) = (self.logs.clone(), self.times.clone());
        let pages = self.job.link.ask(&Question::Scan { logs, times });
        let start = (self.clone(), pages, Page::default(), Unpacker::default());
        let batches =
            stream::try_unfold(start, async |(own, mut pages, mut page, mut unpacker)| {
                while page.entries.is_empty() {
                    let Some(next) = Page::decode(pages.next().await) else {
                        return Ok(None);
                    };
                    own.job.bytes_read.fetch_add(next.bytes_read, Relaxed);
                    own.job.bytes_stored.fetch_add(next.bytes_stored, Relaxed);
                    if next.log != page.log {
                        unpacker = Unpacker::default();
                    }
                    page = next;
                }
                let batch = own.batch(&mut page, &mut unpacker)?;
                Ok(Some((batch, (own, pages, page, unpacker))))
            });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
