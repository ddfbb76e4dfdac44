//! The messages of Perfetto's trace format that perfbee fills in.

use prost::Message;

/// Traces that follow each other are one trace, so each packet is written as one.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = "1")]
    pub packet: Option<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    pub track: Option<Track>,
}

/// The values of [`Packet::sequence_flags`]: it begins the interned texts, or uses them.
pub const FIRST_PACKET: u32 = 1;
pub const LATER_PACKET: u32 = 2;

#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "29")]
    pub annotation_texts: Vec<Text>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(int32, tag = "2")]
    pub tid: i32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Message)]
pub struct Event {
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(string, optional, tag = "22")]
    pub category: Option<String>,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    /// An arrow goes from the event that starts it to the one that ends it.
    #[prost(fixed64, optional, tag = "47")]
    pub starts_arrow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub ends_arrow: Option<u64>,
}

/// The values of [`Event::kind`].
pub const BEGIN: i32 = 1;
pub const END: i32 = 2;
pub const INSTANT: i32 = 3;

#[derive(Message, Clone)]
pub struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    pub number: Option<u64>,
    #[prost(string, tag = "10")]
    pub name: String,
    /// The id of a [`Text`].
    #[prost(uint64, optional, tag = "17")]
    pub text: Option<u64>,
}
