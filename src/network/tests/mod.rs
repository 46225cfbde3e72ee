mod broker;
mod download;
mod proxy;
mod rules;
mod support;
mod tunnel;
