//! What the commands that delete topics, groups and users have in common.

use serde_json::json;

use crate::failure::Result;
use crate::output::{Output, confirm};

/// Things that are known to exist, and are about to be deleted.
pub(crate) struct Deletion<'a> {
    /// What each is, such as "topic".
    pub(crate) noun: &'a str,
    /// What is deleted with each, such as "record".
    pub(crate) also_deleted: Option<&'a str>,
    pub(crate) names: &'a [String],
    pub(crate) is_confirmed: bool,
}

impl Deletion<'_> {
    /// Asks first if need be, then calls `delete` for each name and reports it.
    pub(crate) async fn run(
        self,
        out: &mut Output,
        delete: impl AsyncFn(&str) -> skidway_client::Result<()>,
    ) -> Result {
        if !self.is_confirmed && !self.names.is_empty() {
            let loss = self.also_deleted.map(|it| format!(", with every {it}"));
            let (names, loss) = (self.names.join(", "), loss.unwrap_or_default());
            confirm(format!("Delete {names}{loss}?"))?;
        }
        for name in self.names {
            delete(name).await?;
            if !out.is_json {
                out.line(format!("Deleted {} {name}.", self.noun))?;
            }
        }
        if out.is_json { out.json(&json!({ "deleted": self.names })) } else { Ok(()) }
    }
}
