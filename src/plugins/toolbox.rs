//! Offers the plugins' actions to an agent as tools.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::registry::Registry;
use crate::base::config::Settings;
use crate::base::error::Error;
use crate::base::quote::code_span;
use crate::gate::{Asker, BoxContext};
use crate::launch::BoxGate;
use crate::launch::tools::{Failure, Tool, Toolbox};

#[derive(Default)]
pub struct Plugins {
    boxes: RefCell<Vec<Rc<BoxPlugins>>>,
    /// Recorded only for `boxgate watch`, since nothing else would ever drain it.
    writes: Option<RefCell<Vec<RecordedWrite>>>,
}

/// A successful action that writes.
#[derive(Clone)]
pub struct RecordedWrite {
    pub plugin: String,
    pub tasks: Vec<String>,
}

/// One box's plugins. They are loaded when its agent first asks, and shut down after it ends.
#[derive(Default)]
struct BoxPlugins {
    settings: Weak<Settings>,
    registry: OnceCell<Registry>,
    has_reported: Cell<bool>,
}

impl Plugins {
    pub fn recording_writes() -> Self {
        Self { writes: Some(RefCell::default()), ..Self::default() }
    }

    pub fn writes(&self) -> Vec<RecordedWrite> {
        self.writes.as_ref().map(|it| it.borrow().clone()).unwrap_or_default()
    }

    pub fn has_written(&self, plugin: &str, task: &str) -> bool {
        let is_it = |write: &RecordedWrite| {
            write.plugin == plugin && write.tasks.iter().any(|it| it == task)
        };
        self.writes.iter().any(|writes| writes.borrow().iter().any(is_it))
    }

    async fn for_box(&self, context: &BoxContext) -> Rc<BoxPlugins> {
        self.shut_down_where(|it| it.settings.strong_count() == 0).await;
        let settings = Arc::downgrade(&context.settings);
        let mut boxes = self.boxes.borrow_mut();
        boxes.iter().find(|it| it.settings.ptr_eq(&settings)).cloned().unwrap_or_else(|| {
            let new = Rc::new(BoxPlugins { settings, ..BoxPlugins::default() });
            boxes.push(new.clone());
            new
        })
    }

    async fn shut_down_where(&self, has_ended: impl Fn(&BoxPlugins) -> bool) {
        let ended: Vec<_> = self.boxes.borrow_mut().extract_if(.., |it| has_ended(it)).collect();
        join_all(ended.iter().flat_map(|it| it.registry.get()).map(Registry::shut_down)).await;
    }
}

impl BoxPlugins {
    async fn registry(&self, context: &BoxContext) -> &Registry {
        self.registry.get_or_init(|| Registry::load(context, |_| true)).await
    }
}

impl Toolbox for Plugins {
    fn has_tools(&self, settings: &Settings) -> bool {
        settings.plugins.values().any(|entry| !entry.scopes.as_ref().is_some_and(Vec::is_empty))
    }

    fn instructions<'a>(&'a self, context: &'a BoxContext) -> LocalBoxFuture<'a, Vec<String>> {
        Box::pin(async {
            let plugins = self.for_box(context).await;
            let offered = plugins.registry(context).await.working();
            offered
                .filter(|it| it.granted(context).next().is_some())
                .map(|it| format!("Tools named {}_*: {}", it.name, it.plugin.describe(&it.scopes)))
                .collect()
        })
    }

    fn tools<'a>(
        &'a self,
        context: &'a BoxContext,
        prompter: &'a dyn Asker,
    ) -> LocalBoxFuture<'a, Vec<Tool>> {
        Box::pin(async {
            let plugins = self.for_box(context).await;
            let registry = plugins.registry(context).await;
            if !plugins.has_reported.replace(true) {
                for error in registry.broken() {
                    prompter.tell(notice(&error));
                }
            }
            let mut tools = Vec::new();
            for installed in registry.working() {
                let label = &installed.plugin.descriptor().label;
                tools.extend(installed.granted(context).map(|action| Tool {
                    name: format!("{}_{}", installed.name, action.name),
                    description: format!("{label}: {}", action.description),
                    schema: action.params.clone(),
                }));
            }
            tools
        })
    }

    fn call<'a>(
        &'a self,
        name: &'a str,
        arguments: Value,
        caller: &'a Rc<BoxGate>,
    ) -> LocalBoxFuture<'a, Result<String, Failure>> {
        Box::pin(async move {
            let (plugin, action) = name.split_once('_').unwrap_or_default();
            let plugins = self.for_box(&caller.context).await;
            let installed = plugins.registry(&caller.context).await.get(plugin)?;
            let output = installed.call(action, arguments, caller).await?;
            if let Some((writes, tasks)) = self.writes.as_ref().zip(output.touched) {
                writes.borrow_mut().push(RecordedWrite { plugin: plugin.into(), tasks });
            }
            Ok(output.text)
        })
    }

    fn shut_down(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.shut_down_where(|_| true))
    }
}

fn notice(error: &Error) -> String {
    let fix = error.fix.as_deref().unwrap_or("mend it, and check it with `boxgate plugin list`");
    format!("Left out: {}. Fix: {}.", code_span(&error.what), code_span(fix))
}
