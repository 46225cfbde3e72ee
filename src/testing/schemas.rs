//! Checks that the files in `schemas/` match the types. `make schemas` regenerates them.

use crate::base::config::SettingsFile;

#[test]
fn the_schemas_are_those_of_the_types() {
    for (name, schema) in [
        ("settings", schemars::schema_for!(SettingsFile)),
        ("plugin-manifest", schemars::schema_for!(crate::plugins::manifest::format::ManifestFile)),
        ("audit-record", schemars::schema_for!(crate::base::store::AuditRecord)),
    ] {
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        crate::testing::assert_generated(&format!("schemas/{name}.schema.json"), &generated);
    }
}
