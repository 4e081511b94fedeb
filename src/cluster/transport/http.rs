use crate::{auth::SetupError, cluster::Member, config::Config};
use async_trait::async_trait;
use bytes::Bytes;
pub struct Http;
impl Http {
    pub fn load(_config: &Config) -> Result<Self, SetupError> {
        Ok(Self)
    }
}
#[async_trait]
impl super::Transport for Http {
    async fn call(
        &self,
        _to: &Member,
        _name: &'static str,
        _request: Bytes,
    ) -> Result<Bytes, String> {
        todo!("lead")
    }
}
