//! How undo's files are encoded: little-endian numbers, and lengths before names and lists. A change
//! to any type that uses this needs a new `history::FORMAT`, and a migration.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

pub trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(mut input: &[u8]) -> Option<Self> {
        Self::take(&mut input).filter(|_| input.is_empty())
    }
}

pub fn take<T: Codec>(input: &mut &[u8]) -> Option<T> {
    T::take(input)
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Codec for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                take(input).map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(u8, u32, u64);

/// Encodes each struct as its fields, in this order.
macro_rules! structs {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl $crate::undo::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::undo::codec::Codec::put(&self.$field, out);)*
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::undo::codec::take(input)?),* })
            }
        }
    )*};
}

/// Encodes each enum as its variant's tag, and then that variant's fields.
macro_rules! enums {
    ($($name:ident { $($tag:literal => $variant:ident { $($field:ident),* })* })*) => {$(
        impl $crate::undo::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(Self::$variant { $($field),* } => {
                    out.push($tag);
                    $($crate::undo::codec::Codec::put($field, out);)*
                })*}
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                match $crate::undo::codec::take::<u8>(input)? {
                    $($tag => Some(Self::$variant { $($field: $crate::undo::codec::take(input)?),* }),)*
                    _ => None,
                }
            }
        }
    )*};
}
pub(super) use enums;
pub(super) use structs;

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take::<u8>(input).map(|byte| byte != 0)
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        OsString::from(self).put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take::<OsString>(input)?.into_string().ok()
    }
}

impl<const N: usize> Codec for [u8; N] {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off(..N)?.try_into().ok()
    }
}

impl Codec for OsString {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = take::<u32>(input)? as usize;
        Some(Self::from_vec(input.split_off(..length)?.to_vec()))
    }
}

impl Codec for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_os_str().to_owned().put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take::<OsString>(input).map(Self::from)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if take::<u8>(input)? == 0 { Some(None) } else { take(input).map(Some) }
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let count = take::<u32>(input)? as usize;
        let mut items = Self::with_capacity(count.min(input.len() / size_of::<T>()));
        for _ in 0..count {
            items.push(take(input)?);
        }
        Some(items)
    }
}
