//! What the commands that delete topics, groups and users have in common.

use serde_json::json;

use crate::failure::Result;
use crate::output::{Output, confirm};

/// A kind of thing that can be deleted.
pub(crate) struct Deletion<'a> {
    /// What each is, such as "topic".
    pub(crate) noun: &'a str,
    /// What is deleted with each, such as "record".
    pub(crate) also_deleted: Option<&'a str>,
}

impl Deletion<'_> {
    /// Asks first if need be, then calls `delete` for each name and reports it. All are known to
    /// exist.
    pub(crate) async fn run(
        self,
        out: &mut Output,
        names: &[String],
        is_confirmed: bool,
        delete: impl AsyncFn(&str) -> skidway_client::Result<()>,
    ) -> Result {
        if !is_confirmed && !names.is_empty() {
            let loss = self.also_deleted.map(|it| format!(", with every {it}"));
            confirm(format!("Delete {}{}?", names.join(", "), loss.unwrap_or_default()))?;
        }
        for name in names {
            delete(name).await?;
            if !out.is_json {
                out.line(format!("Deleted {} {name}.", self.noun))?;
            }
        }
        if out.is_json { out.json(&json!({ "deleted": names })) } else { Ok(()) }
    }
}
