//! Shows an agent's `modes` and `models` as session options, if it has no options of its own.
//!
//! An editor that gets any `configOptions` ignores those two older fields. So boxgate's policy
//! option alone would take both menus away.

use serde_json::{Value, json};

/// One of the older menus, in the names that the protocol gives its parts.
pub(super) struct Menu {
    /// The option's id and its category.
    pub id: &'static str,
    name: &'static str,
    field: &'static str,
    list: &'static str,
    item_id: &'static str,
    current: &'static str,
    pub method: &'static str,
    pub parameter: &'static str,
}

pub(super) const MODE: Menu = Menu {
    id: "mode",
    name: "Mode",
    field: "modes",
    list: "availableModes",
    item_id: "id",
    current: "currentModeId",
    method: "session/set_mode",
    parameter: "modeId",
};
const MODEL: Menu = Menu {
    id: "model",
    name: "Model",
    field: "models",
    list: "availableModels",
    item_id: "modelId",
    current: "currentModelId",
    method: "session/set_model",
    parameter: "modelId",
};
pub(super) const MENUS: [&Menu; 2] = [&MODE, &MODEL];

impl Menu {
    /// The menu as an option, if the result that opened a session has it.
    pub fn as_option(&self, result: &Value) -> Option<Value> {
        let state = &result[self.field];
        let choice = |item: &Value| {
            let (value, name) = (item[self.item_id].as_str()?, item["name"].as_str()?);
            Some(
                json!({ "value": value, "name": name, "description": item["description"].as_str() }),
            )
        };
        let options: Vec<_> = state[self.list].as_array()?.iter().filter_map(choice).collect();
        Some(json!({
            "id": self.id,
            "name": self.name,
            "category": self.id,
            "type": "select",
            "currentValue": state[self.current].as_str()?,
            "options": options,
        }))
    }
}
