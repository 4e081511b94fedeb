//! A result as events: rows of JSON, or the pieces of a Parquet file.

use base64::{Engine, engine::general_purpose::STANDARD};
use datafusion::{
    arrow::{
        array::{Array, AsArray, RecordBatch},
        datatypes::{DataType, SchemaRef},
        util::display::{ArrayFormatter, FormatOptions},
    },
    error::Result,
    parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties},
};
use serde_json::{Value, json};

use super::Job;
use crate::{
    broker::schema::decoding::bytes_as_json,
    sql::wire::{Format, to_json},
};

const ROW_GROUP_BYTES: usize = 16 << 20;
/// A line ends with the row that takes it over this.
const LINE_BYTES: usize = 1 << 20;

pub struct Output<'a> {
    job: &'a Job,
    parquet: Option<ArrowWriter<Vec<u8>>>,
}

fn send_pieces(job: &Job, writer: &mut ArrowWriter<Vec<u8>>) {
    for piece in std::mem::take(writer.inner_mut()).chunks(LINE_BYTES) {
        job.tell(&json!({ "parquet": STANDARD.encode(piece) }));
    }
}

fn send_rows(job: &Job, batch: &RecordBatch) -> Result<()> {
    let columns = (batch.columns().iter()).map(|it| cells(it).map(Vec::into_iter));
    let (mut columns, mut rows) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
    for left in (0..batch.num_rows()).rev() {
        let row = Value::from_iter(columns.iter_mut().flat_map(Iterator::next));
        rows.extend(to_json(&row));
        if left > 0 && rows.len() < LINE_BYTES {
            rows.push(b',');
        } else {
            let line = [br#"{"rows":["#, &*std::mem::take(&mut rows), b"]}"].concat();
            job.link.send_line(line);
        }
    }
    Ok(())
}

impl<'a> Output<'a> {
    pub(super) fn begin(job: &'a Job, schema: SchemaRef) -> Result<Self> {
        let columns = schema.fields().iter();
        let columns = Value::from_iter(
            columns.map(|it| json!({ "name": it.name(), "type": it.data_type().to_string() })),
        );
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .build();
        let parquet = match job.order.request.format {
            Format::Json => None,
            Format::Parquet => Some(ArrowWriter::try_new(Vec::new(), schema, Some(properties))?),
        };
        job.tell(&json!({ "columns": columns }));
        Ok(Self { job, parquet })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(writer) = &mut self.parquet else {
            return send_rows(self.job, batch);
        };
        writer.write(batch)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush()?;
        }
        send_pieces(self.job, writer);
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if let Some(mut writer) = self.parquet {
            writer.finish()?;
            send_pieces(self.job, &mut writer);
        }
        Ok(())
    }
}

fn cells(array: &dyn Array) -> Result<Vec<Value>> {
    let options = FormatOptions::default();
    let (formatter, nulls) = (
        ArrayFormatter::try_new(array, &options)?,
        array.logical_nulls(),
    );
    let inner = array
        .as_struct_opt()
        .into_iter()
        .flat_map(|it| it.columns());
    let mut inner = inner.map(|it| cells(it)).collect::<Result<Vec<_>>>()?;
    let mut cell = |row: usize| -> Result<Value> {
        let text = || formatter.value(row).try_to_string();
        Ok(match array.data_type() {
            _ if nulls.as_ref().is_some_and(|it| it.is_null(row)) => Value::Null,
            DataType::Binary => bytes_as_json(array.as_binary::<i32>().value(row)),
            DataType::BinaryView => bytes_as_json(array.as_binary_view().value(row)),
            DataType::List(_) => cells(&array.as_list::<i32>().value(row))?.into(),
            DataType::Struct(fields) => fields
                .iter()
                .zip(&mut inner)
                .map(|(field, all)| (field.name(), all[row].take()))
                .collect(),
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                let key = |it: Value| it.as_str().map_or_else(|| it.to_string(), Into::into);
                cells(entries.column(0))?
                    .into_iter()
                    .map(key)
                    .zip(cells(entries.column(1))?)
                    .collect()
            }
            // Infinities and decimals stay text, which JSON's numbers could not hold.
            kind if kind.is_integer() || kind.is_floating() || *kind == DataType::Boolean => {
                let text = text()?;
                serde_json::from_str(&text).unwrap_or(text.into())
            }
            _ => text()?.into(),
        })
    };
    (0..array.len()).map(&mut cell).collect()
}
