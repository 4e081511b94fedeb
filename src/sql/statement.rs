//! From a query's text to its rows. A query's session knows only the topics that it names, and
//! that its caller may consume.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    arrow::array::{ArrayRef, RecordBatch, StringArray},
    catalog::MemorySchemaProvider,
    config::Dialect,
    execution::{SendableRecordBatchStream, runtime_env::RuntimeEnv},
    prelude::{SQLOptions, SessionConfig, SessionContext},
    sql::{
        parser::Statement,
        sqlparser::{
            ast::{ShowStatementOptions, Statement as Sql},
            dialect::GenericDialect,
            tokenizer::{Token, Tokenizer},
        },
    },
};

use super::{Job, SqlError, table::Table};
use crate::{
    broker::{Access, Authorizer, BrokerError},
    names::{NamespaceName, TopicName},
};

const CATALOG: &str = "pulsar";
const DEFAULT_NAMESPACE: &str = "public/default";
const MAX_TABLES: usize = 64;
/// A filter gathers so many rows whatever their size, and no pool counts them.
const GATHERED_ROWS: usize = 128;
/// Each can make the query's tree one level deeper, and every walk of that tree takes stack.
const MAX_WORDS: usize = 1000;
/// A short call of one can take any amount of memory, which no pool counts.
const UNBOUNDED: [&str; 8] = [
    "repeat",
    "lpad",
    "rpad",
    "range",
    "generate_series",
    "array_repeat",
    "array_resize",
    "string_to_array",
];

fn check_length(text: &str) -> Result<(), SqlError> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize();
    let tokens = tokens.map_err(|why| SqlError::Query(why.to_string()))?;
    let counts = |token: &&Token| {
        use Token::{Comma, Number, RParen, SingleQuotedString, Whitespace};
        !matches!(
            token,
            Whitespace(_) | Comma | RParen | Number(..) | SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(counts).count() > MAX_WORDS {
        return Err(SqlError::Query(format!(
            "a query has up to {MAX_WORDS} words and operators"
        )));
    }
    Ok(())
}

pub async fn plan(
    job: &Arc<Job>,
    memory: Arc<RuntimeEnv>,
    text: &str,
) -> Result<SendableRecordBatchStream, SqlError> {
    check_length(text)?;
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, DEFAULT_NAMESPACE)
        .with_target_partitions(threads)
        .with_batch_size(GATHERED_ROWS)
        // Fields such as `userId` need no quotes.
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false);
    let session = SessionContext::new_with_config_rt(config, memory);
    UNBOUNDED
        .iter()
        .for_each(|name| session.deregister_udf(name));
    let statement = session.state().sql_to_statement(text, &Dialect::Generic)?;
    if let Statement::Statement(sql) = &statement {
        let listing = match &**sql {
            Sql::ShowTables { show_options, .. } => {
                Some(list(job, named_in(show_options)?, true).await?)
            }
            Sql::ShowSchemas { .. } => Some(list(job, None, false).await?),
            _ => None,
        };
        if let Some(listing) = listing {
            return Ok(session.read_batch(listing)?.execute_stream().await?);
        }
    }
    let mut references = session.state().resolve_table_references(&statement)?;
    references.retain(|it| {
        it.schema() != Some("information_schema") && session.table_function(it.table()).is_err()
    });
    if references.len() > MAX_TABLES {
        return Err(SqlError::Query(format!(
            "a query names up to {MAX_TABLES} topics"
        )));
    }
    let is_query = matches!(&statement, Statement::Explain(_))
        || matches!(&statement, Statement::Statement(sql) if matches!(**sql, Sql::Query(_) | Sql::ExplainTable { .. } | Sql::Explain { .. }));
    let Some(catalog) = session.catalog(CATALOG).filter(|_| is_query) else {
        return Err(SqlError::Query(
            "only SELECT, EXPLAIN, DESCRIBE, SHOW TABLES and SHOW SCHEMAS are supported".into(),
        ));
    };
    if references.is_empty() {
        // Or any role could use the broker's memory and time.
        job.ask(async |job| {
            job.broker
                .authorize(&job.caller, Access::ManageBroker)
                .await
        })
        .await?;
    }
    for reference in references {
        let namespace = reference.schema().unwrap_or(DEFAULT_NAMESPACE);
        let name =
            NamespaceName::parse(namespace).and_then(|it| TopicName::new(it, reference.table()));
        let table = Table::open(job, name.map_err(BrokerError::from)?).await?;
        if catalog.schema(namespace).is_none() {
            catalog.register_schema(namespace, Arc::new(MemorySchemaProvider::new()))?;
        }
        if let Some(schema) = catalog
            .schema(namespace)
            .filter(|it| !it.table_exist(reference.table()))
        {
            schema.register_table(reference.table().to_owned(), Arc::new(table))?;
        }
    }
    let plan = session.state().statement_to_plan(statement).await?;
    let only_reads = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false);
    only_reads.with_allow_statements(false).verify_plan(&plan)?;
    Ok(session
        .execute_logical_plan(plan)
        .await?
        .execute_stream()
        .await?)
}

fn named_in(options: &ShowStatementOptions) -> Result<Option<NamespaceName>, SqlError> {
    if options.filter_position.is_some() || options.limit.is_some() || options.starts_with.is_some()
    {
        return Err(SqlError::Query("SHOW TABLES takes only FROM or IN".into()));
    }
    let name = options
        .show_in
        .as_ref()
        .and_then(|it| it.parent_name.as_ref());
    let name = name.and_then(|it| it.0.last()?.as_ident());
    Ok(name
        .map(|it| NamespaceName::parse(&it.value))
        .transpose()
        .map_err(BrokerError::from)?)
}

/// The topics that the caller may consume, or their namespaces.
async fn list(
    job: &Arc<Job>,
    only: Option<NamespaceName>,
    has_topics: bool,
) -> Result<RecordBatch, SqlError> {
    let found = job.ask(async move |job| {
        let (broker, mut found) = (&job.broker, BTreeSet::new());
        let mut authorizer = Authorizer::new(broker, &job.caller);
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
    });
    let (namespaces, topics): (Vec<_>, Vec<_>) = found.await?.into_iter().unzip();
    let column = |texts: Vec<String>| Arc::new(StringArray::from(texts)) as ArrayRef;
    let columns = [
        ("table_schema", column(namespaces)),
        ("table_name", column(topics)),
    ];
    let batch = RecordBatch::try_from_iter(columns.into_iter().take(1 + usize::from(has_topics)));
    batch.map_err(|error| SqlError::Query(error.to_string()))
}
