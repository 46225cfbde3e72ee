//! The commands that open a push, over HTTP and ssh alike. The server gets them written anew from
//! what was parsed, so it cannot find anything in them that the user was not shown.

use tokio::io::{AsyncRead, AsyncReadExt};

/// The limit for all that comes before the pack. It holds several thousand refs.
const MAX_BYTES: usize = 512 << 10;
/// Git's own limit is 65,520 bytes, which leaves room for what boxgate adds to a line.
const MAX_LINE: usize = 8 << 10;
const FLUSH: &[u8] = b"0000";
const PACK: &[u8; 4] = b"PACK";
const PUSH_OPTIONS: &str = "push-options";
/// Any other capability is dropped, since it might change what the commands mean.
const CAPABILITIES: &str = "
    report-status report-status-v2 side-band-64k quiet atomic ofs-delta delete-refs
    object-format=sha1 object-format=sha256";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Push {
    /// Empty if there is nothing to push.
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    shallow: Vec<String>,
    capabilities: Vec<String>,
}

/// The server changes the ref only if it still is at `old`.
#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    pub name: String,
    pub old: String,
    pub new: String,
}

impl Update {
    pub fn creates(&self) -> bool {
        is_zero(&self.old)
    }

    pub fn deletes(&self) -> bool {
        is_zero(&self.new)
    }

    fn parse(line: &str) -> Option<Self> {
        let [old, new, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let is_valid = is_object(old)
            && is_object(new)
            && old.len() == new.len()
            && name.starts_with("refs/")
            && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
            && !name.contains(|it: char| it.is_control() || "~^:?*[\\".contains(it));
        is_valid.then(|| Self { name: name.into(), old: old.into(), new: new.into() })
    }
}

impl Push {
    /// Reads up to and including the pack's signature. Returns the push, and the count of bytes read.
    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<(Self, usize), String> {
        let (mut lines, mut push) = (Lines { input, count: 0 }, Self::default());
        let mut has_options = false;
        while let Some(line) = lines.next().await? {
            let mut command = line.as_str();
            if push.updates.is_empty() {
                if let Some(name) = line.strip_prefix("shallow ").filter(|it| is_object(it)) {
                    push.shallow.push(name.into());
                    continue;
                }
                let asked;
                (command, asked) = line.split_once('\0').unwrap_or((command, ""));
                has_options = asked.split(' ').any(|it| it == PUSH_OPTIONS);
                push.capabilities = asked.split(' ').filter(is_known).map(Into::into).collect();
            }
            if command == "push-cert" {
                return Err("a signed push cannot be made from the box".into());
            }
            push.updates.push(Update::parse(command).ok_or("a command of the push is malformed")?);
        }
        while has_options && let Some(option) = lines.next().await? {
            if option.contains(char::is_control) {
                return Err("a push option has a control character".into());
            }
            push.options.push(option);
        }
        // No server can take this signature for the length of a further line.
        if push.has_pack() && lines.four_bytes().await? != *PACK {
            return Err("no pack follows the commands of the push".into());
        }
        Ok((push, lines.count))
    }

    /// If not, nothing more of the box's may follow `encode`.
    pub fn has_pack(&self) -> bool {
        !self.updates.iter().all(Update::deletes)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for name in &self.shallow {
            bytes.extend(pkt_line(format!("shallow {name}\n")));
        }
        for (index, Update { name, old, new }) in self.updates.iter().enumerate() {
            let mut line = format!("{old} {new} {name}");
            if index == 0 {
                let options = (!self.options.is_empty()).then_some(PUSH_OPTIONS);
                let all = self.capabilities.iter().map(String::as_str).chain(options);
                line.push('\0');
                line.extend(all.flat_map(|capability| [" ", capability]));
            }
            bytes.extend(pkt_line(line));
        }
        bytes.extend(FLUSH);
        if !self.options.is_empty() {
            bytes.extend(self.options.iter().flat_map(pkt_line));
            bytes.extend(FLUSH);
        }
        if self.has_pack() {
            bytes.extend(PACK);
        }
        bytes
    }

    /// The report of a server that refuses every ref. Git prints the reason beside each.
    pub fn refusal(&self, reason: &str) -> Vec<u8> {
        let reason = crate::base::text::shortened(&crate::base::text::one_line(reason), 1000);
        let refs = self.updates.iter().map(|update| format!("ng {} {reason}\n", update.name));
        let lines = ["unpack ok\n".to_owned()].into_iter().chain(refs);
        let report: Vec<u8> = lines.flat_map(pkt_line).chain(FLUSH.iter().copied()).collect();
        if !self.capabilities.iter().any(|it| it == "side-band-64k") {
            return report;
        }
        let in_band = report.chunks(MAX_LINE).flat_map(|part| pkt_line([&[1], part].concat()));
        in_band.chain(FLUSH.iter().copied()).collect()
    }
}

struct Lines<'a, R> {
    input: &'a mut R,
    count: usize,
}

impl<R: AsyncRead + Unpin> Lines<'_, R> {
    /// Returns `None` for a flush packet, which ends a section.
    async fn next(&mut self) -> Result<Option<String>, String> {
        let digits = self.four_bytes().await?;
        let add =
            |length, digit: &u8| Some(length * 16 + char::from(*digit).to_digit(16)? as usize);
        let mut line = match digits.iter().try_fold(0, add) {
            Some(0) => return Ok(None),
            Some(length @ 4..=MAX_LINE) => vec![0; length - 4],
            _ => return Err("a line of the push has a wrong length".into()),
        };
        self.fill(&mut line).await?;
        line.pop_if(|last| *last == b'\n');
        String::from_utf8(line).map(Some).map_err(|_| "a line of the push is not UTF-8".into())
    }

    async fn four_bytes(&mut self) -> Result<[u8; 4], String> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes).await.map(|()| bytes)
    }

    async fn fill(&mut self, buffer: &mut [u8]) -> Result<(), String> {
        self.count += buffer.len();
        if self.count > MAX_BYTES {
            let limit = MAX_BYTES >> 10;
            return Err(format!("the push's commands exceed {limit} KiB; push fewer refs at once"));
        }
        self.input.read_exact(buffer).await.map(drop).map_err(|_| "the push ends early".into())
    }
}

fn is_known(capability: &&str) -> bool {
    let agent = capability.strip_prefix("agent=");
    CAPABILITIES.split_whitespace().any(|known| known == *capability)
        || agent.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))
}

fn is_object(name: &str) -> bool {
    matches!(name.len(), 40 | 64) && name.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_zero(name: &str) -> bool {
    name.bytes().all(|byte| byte == b'0')
}

fn pkt_line(payload: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{:04x}", payload.as_ref().len() + 4).as_bytes(), payload.as_ref()].concat()
}
