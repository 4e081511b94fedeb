//! Why the broker refuses a request. Each door maps these to its own codes.

use serde::{Deserialize, Serialize};

use crate::{
    cluster::Member, ledger::LedgerError, managed_ledger::LogError, metadata::MetadataError,
    names::NameError,
};

/// The text reaches the client. The Go client searches it for the names of wire error codes, so it
/// must contain none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    #[serde(skip)]
    Name(#[from] NameError),
    /// A topic, or the namespace, tenant or cluster that a request names.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NoSubscription(String),
    #[error("{0}")]
    AlreadyExists(String),
    /// A request meant for a partitioned topic names a plain one, or the reverse.
    #[error("{0}")]
    WrongKind(String),
    /// It has children, such as a namespace with topics.
    #[error("{0}")]
    NotEmpty(String),
    /// It has clients attached.
    #[error("{0}")]
    InUse(String),
    /// The request is understood but contradicts itself or what exists.
    #[error("{0}")]
    Invalid(String),
    /// A setting or a limit forbids it.
    #[error("{0}")]
    NotAllowed(String),
    /// Names a Pulsar feature, in the plural, that Geminga lacks.
    #[error("{0} are not supported")]
    #[serde(skip)]
    Unsupported(#[serde(skip)] &'static str),
    #[error("{0}")]
    ProducerConflict(String),
    #[error("{0}")]
    ConsumerConflict(String),
    /// Key_Shared hash ranges that are empty or overlap.
    #[error("{0}")]
    BadHashRanges(String),
    #[error("the checksum does not match the message")]
    Checksum,
    /// The client's credentials are missing, wrong or expired.
    #[error("{0}")]
    Unauthenticated(String),
    /// The client's role lacks a permission.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    IncompatibleSchema(String),
    /// A schema that does not parse.
    #[error("{0}")]
    InvalidSchema(String),
    /// Another producer has the topic to itself, or had it since this one did.
    #[error("{0}")]
    Fenced(String),
    #[error("the topic is terminated")]
    Terminated,
    /// With `hold`, producers should wait rather than fail their sends.
    #[error("the topic's backlog quota is exceeded")]
    OverQuota { hold: bool },
    #[error(
        "tenant {tenant} has reached its storage cap of {limit_bytes} bytes: publishing resumes \
         when space is freed or the cap is raised"
    )]
    TenantFull { tenant: String, limit_bytes: u64 },
    #[error("the topic's policy requires messages to be encrypted")]
    Unencrypted,
    #[error("{0}")]
    NoCoordinator(String),
    #[error("{0}")]
    NoTransaction(String),
    /// The transaction is not in a state that allows the request.
    #[error("{0}")]
    TransactionState(String),
    /// The message is acknowledged already, or by another open transaction.
    #[error("{0}")]
    TransactionConflict(String),
    #[error("the consumer is not attached")]
    NoConsumer,
    /// The topic is being unloaded or the broker is stopping. Trying again may work.
    #[error("{0}")]
    Unavailable(String),
    /// Another broker owns the bundle. Nothing was changed, so the request can be made there.
    #[error("the topic is served by broker {}: look it up again", .0.id)]
    Elsewhere(Box<Member>),
    /// The topic's policies place it in other clusters only.
    #[error("{0}")]
    Foreign(String),
    #[error("the disk is full: publishing resumes when consumers have freed space")]
    DiskFull,
    #[error("{0}")]
    Storage(String),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

impl BrokerError {
    /// The nearest error that can be sent to another broker.
    pub fn portable(self) -> Self {
        match self {
            Self::Name(_) => Self::Invalid(self.to_string()),
            Self::Unsupported(_) => Self::NotAllowed(self.to_string()),
            other => other,
        }
    }

    pub(super) fn unloading() -> Self {
        Self::Unavailable("the topic is being unloaded".to_owned())
    }
}

impl From<LogError> for BrokerError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Missing(_) => Self::NotFound(error.to_string()),
            LogError::Metadata(error) => Self::Metadata(error),
            LogError::Ledger(LedgerError::NotEnoughBookies { full: true, .. }) => Self::DiskFull,
            LogError::Ledger(_) | LogError::Damaged { .. } | LogError::Cold(_) => {
                Self::Storage(error.to_string())
            }
        }
    }
}
