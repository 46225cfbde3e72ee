//! Answers the box's DNS queries with made-up addresses, so that a lookup sends nothing out. The
//! name is resolved for real on the host, once the gate has allowed a connection to it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::Ipv4Addr;

/// A longer query is cut off here. Its question, which has at most 271 bytes, still fits.
pub const MAX_QUERY_BYTES: usize = 512;
/// The limit for the entries of an `Addresses`.
pub const MAX_ENTRIES: usize = 16_384;
const MAX_NAME_BYTES: usize = 253;
const HEADER_BYTES: usize = 12;
const SECONDS_TO_LIVE: u8 = 30;

const A: u16 = 1;
const CNAME: u16 = 5;
const PTR: u16 = 12;
const AAAA: u16 = 28;
const HTTPS: u16 = 65;

#[derive(Clone, Copy)]
enum Code {
    Success = 0,
    Malformed = 1,
    NoSuchName = 3,
    NotImplemented = 4,
}

/// Gives each value an address from a range. Past the limit the oldest value is forgotten, and its
/// address stands for nothing until the whole range has been used.
pub struct Addresses<T> {
    first: u32,
    size: u32,
    /// The place in the range of the oldest value.
    oldest: u32,
    values: VecDeque<T>,
    by_value: HashMap<T, Ipv4Addr>,
}

pub struct Resolver {
    names: Addresses<String>,
    /// The names without a dot that resolve. Hardly any other would outside.
    short_names: Vec<String>,
}

impl<T: Clone + Eq + Hash> Addresses<T> {
    pub fn new(first: Ipv4Addr, size: u32) -> Self {
        let (values, by_value) = Default::default();
        Self { first: first.into(), size, oldest: 0, values, by_value }
    }

    pub fn address_of(&mut self, value: T) -> Ipv4Addr {
        if let Some(address) = self.by_value.get(&value) {
            return *address;
        }
        if self.values.len() == MAX_ENTRIES
            && let Some(forgotten) = self.values.pop_front()
        {
            self.by_value.remove(&forgotten);
            self.oldest = (self.oldest + 1) % self.size;
        }
        let place = (self.oldest + self.values.len() as u32) % self.size;
        let address = Ipv4Addr::from(self.first + place);
        self.values.push_back(value.clone());
        self.by_value.insert(value, address);
        address
    }

    pub fn value_at(&self, address: Ipv4Addr) -> Option<&T> {
        let place = u32::from(address).checked_sub(self.first).filter(|it| *it < self.size)?;
        self.values.get(((place + self.size - self.oldest) % self.size) as usize)
    }
}

impl Resolver {
    /// The addresses are those for benchmarks, 198.18.0.0/15. The box has no route to them, so a
    /// connection that is not redirected fails, and reaches no server of the box's own.
    pub fn new(short_names: Vec<String>) -> Self {
        Self { names: Addresses::new(Ipv4Addr::new(198, 18, 0, 1), (1 << 17) - 2), short_names }
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<&String> {
        self.names.value_at(address)
    }

    /// `None` for a message that is no query.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (header, body) = query.split_first_chunk::<HEADER_BYTES>()?;
        let (is_response, operation) = (header[2] & 0x80 != 0, header[2] & 0x78);
        if is_response {
            return None;
        }
        let question = Question::parse(body).filter(|_| header[4..6] == [0, 1]);
        let (code, address) = match &question {
            _ if operation != 0 => (Code::NotImplemented, None),
            Some(question) => self.look_up(question),
            None => (Code::Malformed, None),
        };
        // The flags say: a response, with recursion as it was asked for, and available.
        let flags = [0x80 | header[2] & 0x79, 0x80 | code as u8];
        let counts = [0, question.is_some().into(), 0, address.is_some().into(), 0, 0, 0, 0];
        let echoed = question.map_or(&[][..], |question| question.bytes);
        let mut response = [&header[..2], &flags, &counts, echoed].concat();
        if let Some(address) = address {
            // The record's name is a pointer to the question's.
            response.extend([0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, SECONDS_TO_LIVE, 0, 4]);
            response.extend(address.octets());
        }
        Some(response)
    }

    fn look_up(&mut self, question: &Question) -> (Code, Option<Ipv4Addr>) {
        let Some(name) = &question.name else { return (Code::NoSuchName, None) };
        let (is_short, top) = name.rsplit_once('.').map_or((true, &**name), |it| (false, it.1));
        // The host would take a name that ends in a number for an address.
        let cannot_exist = top == "invalid"
            || top.bytes().all(|byte| byte.is_ascii_digit())
            || is_short && top != "localhost" && !self.short_names.contains(name);
        match question.kind {
            _ if cannot_exist => (Code::NoSuchName, None),
            A if top == "localhost" => (Code::Success, Some(Ipv4Addr::LOCALHOST)),
            A => (Code::Success, Some(self.names.address_of(name.clone()))),
            AAAA | CNAME | HTTPS => (Code::Success, None),
            PTR => (Code::NoSuchName, None),
            // An empty answer would claim that the name has no such record.
            _ => (Code::NotImplemented, None),
        }
    }
}

struct Question<'a> {
    /// In lower case. `None` if no host can have this name.
    name: Option<String>,
    kind: u16,
    bytes: &'a [u8],
}

impl<'a> Question<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        let (mut labels, mut rest) = (Vec::new(), body);
        // A length above 63 is a pointer, and the first name of a message has nothing to point to.
        while let (&length @ 1..=63, after) = rest.split_first()? {
            let (label, after) = after.split_at_checked(length.into())?;
            labels.push(label);
            rest = after;
        }
        let ([0, high, low, 0, 1], after) = rest.split_first_chunk()? else { return None };
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        let name = String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase();
        let is_valid = (1..=MAX_NAME_BYTES).contains(&name.len())
            && labels.iter().all(|label| label.iter().all(is_plain));
        let (kind, bytes) = (u16::from_be_bytes([*high, *low]), &body[..body.len() - after.len()]);
        Some(Self { name: is_valid.then_some(name), kind, bytes })
    }
}
