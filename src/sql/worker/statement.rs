//! From a query's text to its rows. A query's session knows only the topics that it names, and
//! that its caller may consume.

use std::sync::Arc;

use datafusion::{
    arrow::array::{ArrayRef, RecordBatch, StringArray},
    catalog::MemorySchemaProvider,
    common::tree_node::{Transformed, TreeNode},
    config::Dialect,
    error::Result,
    execution::{
        SendableRecordBatchStream,
        disk_manager::{DiskManagerBuilder, DiskManagerMode},
        runtime_env::RuntimeEnvBuilder,
    },
    physical_plan::{ExecutionPlan, execute_stream, filter::FilterExec},
    prelude::{SQLOptions, SessionConfig, SessionContext},
    sql::{
        parser::Statement,
        sqlparser::ast::{ShowStatementOptions, Statement as Sql},
    },
};

use super::{Job, refusal, table::Table};
use crate::{
    names::{NamespaceName, TopicName},
    sql::wire::{Order, Question},
};

const CATALOG: &str = "pulsar";
const DEFAULT_NAMESPACE: &str = "public/default";
const MAX_TABLES: usize = 64;
/// A join or an exchange between threads gathers so many rows, however large they are.
const GATHERED_ROWS: usize = 128;

fn new_session(order: &Order) -> Result<SessionContext> {
    // DataFusion charges each slice of a batch for all of it, so it counts only where the kernel does not.
    let counted = if cfg!(target_os = "linux") {
        usize::MAX / 2
    } else {
        order.memory_bytes
    };
    let memory = RuntimeEnvBuilder::new()
        .with_memory_limit(counted, 1.0)
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        );
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, DEFAULT_NAMESPACE)
        .with_target_partitions(order.threads)
        .with_batch_size(GATHERED_ROWS)
        .with_round_robin_repartition(false)
        // Fields such as `userId` need no quotes.
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false);
    Ok(SessionContext::new_with_config_rt(
        config,
        memory.build_arc()?,
    ))
}

pub(super) async fn plan(job: &Arc<Job>) -> Result<SendableRecordBatchStream> {
    let (session, text) = (new_session(&job.order)?, &job.order.request.query);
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
            return session.read_batch(listing)?.execute_stream().await;
        }
    }
    let mut references = session.state().resolve_table_references(&statement)?;
    references.retain(|it| {
        it.schema() != Some("information_schema") && session.table_function(it.table()).is_err()
    });
    if references.len() > MAX_TABLES {
        return Err(refusal(format!("a query names up to {MAX_TABLES} topics")));
    }
    let is_query = matches!(&statement, Statement::Explain(_))
        || matches!(&statement, Statement::Statement(sql) if matches!(**sql, Sql::Query(_) | Sql::ExplainTable { .. } | Sql::Explain { .. }));
    let Some(catalog) = session.catalog(CATALOG).filter(|_| is_query) else {
        return Err(refusal(
            "only SELECT, EXPLAIN, DESCRIBE, SHOW TABLES and SHOW SCHEMAS are supported",
        ));
    };
    if references.is_empty() {
        job.link.ask(&Question::MayRunAlone).only::<()>().await?;
    }
    for reference in references {
        let namespace = reference.schema().unwrap_or(DEFAULT_NAMESPACE);
        let name =
            NamespaceName::parse(namespace).and_then(|it| TopicName::new(it, reference.table()));
        let table = Table::open(job, name.map_err(refusal)?).await?;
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
    let steps = session.state().create_physical_plan(&plan).await?;
    execute_stream(
        steps.transform_up(without_gathering)?.data,
        session.task_ctx(),
    )
}

/// A filter passes on what it has at once, so that large messages do not pile up and `LIMIT` ends soon.
fn without_gathering(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    Ok(match step.downcast_ref::<FilterExec>() {
        Some(filter) => Transformed::yes(Arc::new(filter.with_batch_size(1)?)),
        None => Transformed::no(step),
    })
}

fn named_in(options: &ShowStatementOptions) -> Result<Option<NamespaceName>> {
    if options.filter_position.is_some() || options.limit.is_some() || options.starts_with.is_some()
    {
        return Err(refusal("SHOW TABLES takes only FROM or IN"));
    }
    let name = options
        .show_in
        .as_ref()
        .and_then(|it| it.parent_name.as_ref());
    let name = name.and_then(|it| it.0.last()?.as_ident());
    name.map(|it| NamespaceName::parse(&it.value))
        .transpose()
        .map_err(refusal)
}

async fn list(job: &Job, only: Option<NamespaceName>, has_topics: bool) -> Result<RecordBatch> {
    let answer = job.link.ask(&Question::List { only, has_topics });
    let found: Vec<(String, String)> = answer.only().await?;
    let (namespaces, topics): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let column = |texts: Vec<String>| Arc::new(StringArray::from(texts)) as ArrayRef;
    let columns = [
        ("table_schema", column(namespaces)),
        ("table_name", column(topics)),
    ];
    let batch = RecordBatch::try_from_iter(columns.into_iter().take(1 + usize::from(has_topics)));
    Ok(batch?)
}
