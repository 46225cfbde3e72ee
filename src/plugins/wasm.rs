//! A plugin that is a WebAssembly module. Each call gets a new instance on a thread of its own,
//! and all that it can reach is the four functions in `link`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use wasmi::{
    Caller, Config, Engine, Extern, Linker, Module, Store, StoreLimits, StoreLimitsBuilder,
    TrapCode,
};

use super::manifest::check_placeholders;
use super::manifest::format::File;
use super::manifest::template::{Template, as_text, find};
use super::{Action, Call, Descriptor, Effect, Pending, Plugin, Probe, Request, Response, params};
use crate::base::error::{Context, Error, Result};
use crate::base::text;

/// The custom section that describes the plugin, and the module that its imports come from.
const NAME: &str = "boxgate";
const PROBE: &str = "probe";
const MAX_MODULE_BYTES: u64 = 32 << 20;
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_TEXT_BYTES: usize = 8 << 20;
/// About one unit for each instruction.
const FUEL: u64 = 200_000_000;
/// The fuel that each host call costs, besides one unit a byte, so that host calls are bounded too.
const HOST_CALL_FUEL: u64 = 2000;

pub struct WasmPlugin {
    module: Module,
    descriptor: Descriptor,
    actions: Vec<Action>,
    exports: BTreeMap<String, Export>,
}

/// An action is the exported function of the same name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Export {
    description: String,
    scope: String,
    effect: Effect,
    params: Option<Value>,
    subject: Option<Template>,
    task: Option<Template>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModuleRequest {
    method: String,
    path: Vec<Value>,
    #[serde(default)]
    query: BTreeMap<String, Value>,
    body: Option<Value>,
}

/// A request from the module's thread, and where to send the response.
type HttpJob = (Request, oneshot::Sender<Result<Response>>);

struct HostState {
    limits: StoreLimits,
    /// What `get` can read: `params`, `env`, and after a request `reply`.
    values: Value,
    /// The result of the last `get`, which `take` copies into the module's memory.
    pending: Vec<u8>,
    output: Vec<u8>,
    http_jobs: mpsc::Sender<HttpJob>,
}

impl WasmPlugin {
    pub async fn load(path: PathBuf) -> Result<Self> {
        let shown = text::path(&path);
        let loading = tokio::task::spawn_blocking(move || {
            if path.metadata().context("cannot read it")?.len() > MAX_MODULE_BYTES {
                return Err(Error::usage("it is larger than 32 MiB"));
            }
            Self::new(&std::fs::read(path).context("cannot read it")?)
        });
        loading.await.context("cannot load it").flatten().map_err(|error| error.within(shown))
    }

    /// No code of the module runs here.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let engine = Engine::new(Config::default().consume_fuel(true));
        let module = Module::new(&engine, bytes).context("it is no WebAssembly module")?;
        let section = module.custom_sections().find(|section| section.name() == NAME);
        let section = section
            .ok_or_else(|| Error::usage(format!("it has no custom section named {NAME}")))?;
        let file = File::<Export>::parse(&String::from_utf8_lossy(section.data()))?;
        if file.probe.is_some() || !file.poll.is_empty() || file.webhook.is_some() {
            return Err(Error::usage("only a manifest has probe, poll and webhook blocks"));
        }
        let provided = ["get", "http", "take", "output"];
        if let Some(import) =
            module.imports().find(|it| it.module() != NAME || !provided.contains(&it.name()))
        {
            let (from, name) = (import.module(), import.name());
            let what = format!("it imports {from}.{name}, which boxgate does not give");
            return Err(Error::usage(text::one_line(&what)).fix("build it without WASI"));
        }
        let mut actions = Vec::new();
        for (name, export) in &file.actions {
            if module.get_export(name).is_none_or(|found| found.func().is_none()) {
                return Err(Error::usage(format!("it exports no function {name:?}")));
            }
            let params = params::closed(export.params.clone());
            check_placeholders(export.subject.iter().chain(&export.task), &params::names(&params))?;
            let (description, scope) = (export.description.clone(), export.scope.clone());
            let (name, effect) = (name.clone(), export.effect);
            actions.push(Action { name, description, scope, effect, params });
        }
        Ok(Self { module, descriptor: file.descriptor(&actions), actions, exports: file.actions })
    }

    /// If this future is dropped, the instance ends at its next request or when its fuel runs out.
    pub(super) async fn run(
        &self,
        function: &str,
        values: Value,
        send: impl AsyncFn(Request) -> Result<Response>,
    ) -> Result<String> {
        let (http_jobs, mut jobs) = mpsc::channel(1);
        let limits = StoreLimitsBuilder::new().memory_size(MAX_MEMORY_BYTES).memories(1);
        let limits = limits.tables(4).table_elements(100_000).trap_on_grow_failure(true).build();
        let state =
            HostState { limits, values, pending: Vec::new(), output: Vec::new(), http_jobs };
        let (module, function) = (self.module.clone(), function.to_owned());
        let running = tokio::task::spawn_blocking(move || instantiate(&module, &function, state));
        while let Some((request, sender)) = jobs.recv().await {
            _ = sender.send(send(request).await);
        }
        match running.await.context("the module failed")? {
            Ok((0, output)) => Ok(output),
            Ok((_, output)) => Err(Error::new(output)),
            Err(trap) => Err(Error::new(match trap.as_trap_code() {
                Some(TrapCode::OutOfFuel) => "the module ran out of fuel".into(),
                Some(TrapCode::GrowthOperationLimited) => {
                    "the module wants more than 64 MiB of memory".into()
                }
                _ => format!("the module stopped: {trap}"),
            })),
        }
    }
}

impl Plugin for WasmPlugin {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn actions(&self) -> &[Action] {
        &self.actions
    }

    fn subject(&self, action: &str, params: &Value) -> Option<String> {
        Some(self.exports.get(action)?.subject.as_ref()?.fill_or_blank(params))
    }

    fn execute<'a>(
        &'a self,
        action: &'a str,
        params: &'a Value,
        call: &'a Call,
    ) -> Pending<'a, String> {
        Box::pin(async move {
            let values = json!({ "params": params, "env": call.variables });
            let output = self.run(action, values, async |request| call.send(request).await).await?;
            if let Some(task) =
                self.exports.get(action).and_then(|it| it.task.as_ref()?.fill(params))
            {
                call.touched(&task);
            }
            Ok(output)
        })
    }

    fn probe(&self) -> Option<&dyn Probe> {
        self.module.get_export(PROBE).map(|_| self as _)
    }
}

impl Probe for WasmPlugin {
    fn identity<'a>(&'a self, call: &'a Call) -> Pending<'a, String> {
        Box::pin(async move {
            let values = json!({ "env": call.variables });
            let output = self.run(PROBE, values, async |request| call.send(request).await).await?;
            Ok(serde_json::from_str(&output).unwrap_or(output))
        })
    }
}

type Trap = wasmi::Error;

fn instantiate(module: &Module, function: &str, state: HostState) -> Result<(i32, String), Trap> {
    let mut store = Store::new(module.engine(), state);
    store.limiter(|state| &mut state.limits);
    store.set_fuel(FUEL)?;
    let instance = link(module.engine())?.instantiate_and_start(&mut store, module)?;
    let status = instance.get_typed_func::<(), i32>(&store, function)?.call(&mut store, ())?;
    Ok((status, String::from_utf8_lossy(&store.data().output).into_owned()))
}

fn link(engine: &Engine) -> Result<Linker<HostState>, Trap> {
    let mut linker = Linker::new(engine);
    linker.func_wrap(NAME, "get", |mut caller: Caller<HostState>, at: u32, length: u32| {
        let path = String::from_utf8_lossy(&read(&mut caller, at, length)?).into_owned();
        let json = find(&caller.data().values, &path).unwrap_or(&Value::Null).to_string();
        charge(&mut caller, json.len())?;
        caller.data_mut().pending = json.into_bytes();
        Ok::<_, Trap>(caller.data().pending.len() as u32)
    })?;
    linker.func_wrap(NAME, "take", |mut caller: Caller<HostState>, at: u32| {
        let pending = std::mem::take(&mut caller.data_mut().pending);
        charge(&mut caller, pending.len())?;
        Ok::<_, Trap>(memory(&caller)?.write(&mut caller, at as usize, &pending)?)
    })?;
    linker.func_wrap(NAME, "http", |mut caller: Caller<HostState>, at: u32, length: u32| {
        let parsed: ModuleRequest = serde_json::from_slice(&read(&mut caller, at, length)?)
            .map_err(|error| Trap::new(format!("its request is malformed: {error}")))?;
        let mut request = Request::new(&parsed.method, parsed.path.iter().map(as_text));
        for (name, value) in parsed.query.iter().filter(|(_, value)| !value.is_null()) {
            request = request.query(name, as_text(value));
        }
        let request = parsed.body.iter().fold(request, Request::json);
        let (sender, receiver) = oneshot::channel();
        let cancelled = || Trap::new("the call was cancelled");
        caller.data().http_jobs.blocking_send((request, sender)).map_err(|_| cancelled())?;
        let response = receiver.blocking_recv().map_err(|_| cancelled())?;
        let response = response.map_err(|error| Trap::new(error.to_string()))?;
        caller.data_mut().values["reply"] =
            response.json().unwrap_or_else(|_| json!(response.text()));
        Ok::<_, Trap>(u32::from(response.status))
    })?;
    linker.func_wrap(NAME, "output", |mut caller: Caller<HostState>, at: u32, length: u32| {
        let text = read(&mut caller, at, length)?;
        caller.data_mut().output.extend(text);
        match caller.data().output.len() {
            ..=MAX_TEXT_BYTES => Ok(()),
            _ => Err(Trap::new("its output is larger than 8 MiB")),
        }
    })?;
    Ok(linker)
}

fn memory(caller: &Caller<HostState>) -> Result<wasmi::Memory, Trap> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    memory.ok_or_else(|| Trap::new("it exports no memory"))
}

fn read(caller: &mut Caller<HostState>, at: u32, length: u32) -> Result<Vec<u8>, Trap> {
    charge(caller, length as usize)?;
    let data = memory(caller)?.data(&*caller);
    let bytes = data.get(at as usize..).and_then(|rest| rest.get(..length as usize));
    let bytes = bytes.filter(|bytes| bytes.len() <= MAX_TEXT_BYTES);
    Ok(bytes.ok_or(TrapCode::MemoryOutOfBounds)?.to_vec())
}

fn charge(caller: &mut Caller<HostState>, bytes: usize) -> Result<(), Trap> {
    let left = caller.get_fuel()?.checked_sub(HOST_CALL_FUEL + bytes as u64);
    caller.set_fuel(left.ok_or(TrapCode::OutOfFuel)?)
}
