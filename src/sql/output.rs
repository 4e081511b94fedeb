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
use serde::Deserialize;
use serde_json::{Value, json};

use crate::broker::schema::decoding::bytes_as_json;

const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Parquet,
}

pub struct Output(Option<ArrowWriter<Vec<u8>>>);

fn piece(writer: &mut ArrowWriter<Vec<u8>>) -> Option<Value> {
    let bytes = std::mem::take(writer.inner_mut());
    (!bytes.is_empty()).then(|| json!({ "parquet": STANDARD.encode(bytes) }))
}

impl Output {
    /// Also gives the first event.
    pub fn begin(format: Format, schema: SchemaRef) -> Result<(Self, Value)> {
        let columns = schema.fields().iter();
        let columns = Value::from_iter(
            columns.map(|it| json!({ "name": it.name(), "type": it.data_type().to_string() })),
        );
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .build();
        let writer = match format {
            Format::Json => None,
            Format::Parquet => Some(ArrowWriter::try_new(Vec::new(), schema, Some(properties))?),
        };
        Ok((Self(writer), json!({ "columns": columns })))
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<Option<Value>> {
        let Some(writer) = &mut self.0 else {
            let columns = batch
                .columns()
                .iter()
                .map(|it| cells(it).map(Vec::into_iter));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            let rows = (0..batch.num_rows())
                .map(|_| Value::from_iter(columns.iter_mut().flat_map(Iterator::next)));
            return Ok((batch.num_rows() > 0).then(|| json!({ "rows": Value::from_iter(rows) })));
        };
        writer.write(batch)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush()?;
        }
        Ok(piece(writer))
    }

    pub fn finish(self) -> Result<Option<Value>> {
        let Some(mut writer) = self.0 else {
            return Ok(None);
        };
        writer.finish()?;
        Ok(piece(&mut writer))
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
