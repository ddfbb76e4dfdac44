//! Samples, and the part of a sample that ends every other record.

use crate::attr::{field, flag, read_format};
use crate::bytes::{Cursor, Put};
use crate::{Attr, Malformed, Words};

/// Marks in a call chain that say whose frames follow.
pub mod context {
    pub const HYPERVISOR: u64 = -32_i64 as u64;
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// The next word is a cookie, and the user frames come in a later record.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    /// Every mark is at or above this.
    pub const LOWEST: u64 = -4095_i64 as u64;
}

/// A pid, tid or CPU that the record does not give.
pub const ABSENT: u32 = u32::MAX;

const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// The fields of a sample that analysis uses. Those that its event lacks are zero or empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub id: u64,
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub addr: u64,
    pub cpu: u32,
    pub period: u64,
    /// Counter values, in the event's read format: see [`Sample::counters`].
    pub read: Words<'a>,
    pub callchain: Words<'a>,
    pub raw: &'a [u8],
    /// Three words a branch, the newest first: from, to and flags.
    pub branches: Words<'a>,
    /// 0 if there are no user registers, 1 for a 32-bit task, 2 for a 64-bit one.
    pub regs_abi: u64,
    /// One for each bit of [`Attr::sample_regs_user`], the lowest first.
    pub user_regs: Words<'a>,
    /// The part of the copied stack that is valid.
    pub user_stack: &'a [u8],
    /// The user's chain, if it was [set aside](crate::call_chain::set_aside_user_chain).
    pub frame_pointer_chain: Words<'a>,
    pub weight: u64,
    pub cgroup: u64,
}

impl<'a> Sample<'a> {
    /// What [`Sample::parse`] gives as `ip`, if the event records it.
    #[inline]
    pub fn ip_of(body: &[u8], attr: &Attr) -> Option<u64> {
        let index = usize::from(attr.samples(field::IDENTIFIER));
        Words::new(body).get(index).filter(|_| attr.samples(field::IP))
    }

    #[inline(always)]
    pub fn parse(body: &'a [u8], attr: &Attr) -> Result<Self, Malformed> {
        let mut input = Cursor(body);
        let mut word = |wanted, absent| if attr.samples(wanted) { input.u64() } else { Ok(absent) };
        let identifier = word(field::IDENTIFIER, 0)?;
        let ip = word(field::IP, 0)?;
        let task = word(field::TID, u64::MAX)?;
        let time = word(field::TIME, 0)?;
        let addr = word(field::ADDR, 0)?;
        let id = word(field::ID, identifier)?;
        word(field::STREAM_ID, 0)?;
        let cpu = word(field::CPU, ABSENT.into())? as u32;
        let period = word(field::PERIOD, attr.sample_period)?;
        let (pid, tid) = (task as u32, (task >> 32) as u32);
        let mut sample = Self { id, ip, pid, tid, time, addr, cpu, period, ..Self::default() };

        if attr.samples(field::READ) {
            let (head, each) = read_layout(attr);
            let members =
                if attr.read_format & read_format::GROUP == 0 { 1 } else { { input }.u64()? };
            sample.read = input.words(members.saturating_mul(each).saturating_add(head))?;
        }
        if attr.samples(field::CALLCHAIN) {
            let depth = input.u64()?;
            sample.callchain = input.words(depth)?;
        }
        if !input.0.is_empty() || attr.sample_type & !field::IDENTIFIER >= field::RAW {
            // On a copy, so that the usual sample can stay in registers.
            let mut whole = sample;
            return whole.parse_rare_fields(input, attr).map(|()| whole);
        }
        Ok(sample)
    }

    fn parse_rare_fields(&mut self, mut input: Cursor<'a>, attr: &Attr) -> Result<(), Malformed> {
        if attr.samples(field::RAW) {
            let len = input.u32()?;
            self.raw = input.take(len.into())?;
        }
        if attr.samples(field::BRANCH_STACK) {
            let count = input.u64()?;
            input.words((attr.branch_sample_type & BRANCH_HW_INDEX != 0).into())?;
            self.branches = input.words(count.saturating_mul(3))?;
            input.words(if attr.branch_sample_type & BRANCH_COUNTERS != 0 { count } else { 0 })?;
        }
        if attr.samples(field::REGS_USER) {
            (self.regs_abi, self.user_regs) = registers(&mut input, attr.sample_regs_user)?;
        }
        if attr.samples(field::STACK_USER) {
            let room = input.u64()?;
            if room > 0 {
                let mut copied = Cursor(input.take(room)?);
                self.user_stack = copied.take(input.u64()?)?;
                if attr.samples(field::CALLCHAIN) && !attr.has(flag::EXCLUDE_CALLCHAIN_USER) {
                    self.frame_pointer_chain = last_words(copied.0).unwrap_or_default();
                }
            }
        }
        if attr.samples(field::WEIGHT | field::WEIGHT_STRUCT) {
            let weight = input.u64()?;
            self.weight = if attr.samples(field::WEIGHT) { weight } else { weight & 0xffff_ffff };
        }
        let words_of = |fields: u64| u64::from((attr.sample_type & fields).count_ones());
        input.words(words_of(field::DATA_SRC | field::TRANSACTION))?;
        if attr.samples(field::REGS_INTR) {
            registers(&mut input, attr.sample_regs_intr)?;
        }
        input.words(words_of(field::PHYS_ADDR))?;
        if attr.samples(field::CGROUP) {
            self.cgroup = input.u64()?;
        }
        Ok(())
    }

    /// The id and value of each counter that the sample read.
    pub fn counters(&self, attr: &Attr) -> impl Iterator<Item = (u64, u64)> + 'a {
        let (head, each) = read_layout(attr);
        let (head, each) = (head as usize, each as usize);
        let grouped = attr.read_format & read_format::GROUP != 0;
        let with_id = attr.read_format & read_format::ID != 0;
        let (read, own_id) = (self.read, self.id);
        (0..read.len().saturating_sub(head) / each).filter_map(move |member| {
            // A lone counter has its value before the times; a group has its members after them.
            let start = head + member * each;
            let value = read.get(if grouped { start } else { 0 })?;
            Some((if with_id { read.get(start + 1)? } else { own_id }, value))
        })
    }

    /// The user register with this number in the architecture's perf numbering.
    pub fn user_register(&self, attr: &Attr, number: u32) -> Option<u64> {
        let bit = 1_u64.checked_shl(number).filter(|bit| attr.sample_regs_user & bit != 0)?;
        self.user_regs.get((attr.sample_regs_user & (bit - 1)).count_ones() as usize)
    }

    /// Fields that this type does not keep are written as zero.
    pub(crate) fn encode(&self, attr: &Attr, out: &mut Vec<u8>) {
        let words = |out: &mut Vec<u8>, fields: &[(u64, u64)]| {
            let wanted = fields.iter().filter(|(field, _)| attr.samples(*field));
            wanted.for_each(|(_, value)| out.put_u64(*value));
        };
        let fixed = [
            (field::IDENTIFIER, self.id),
            (field::IP, self.ip),
            (field::TID, u64::from(self.pid) | u64::from(self.tid) << 32),
            (field::TIME, self.time),
            (field::ADDR, self.addr),
            (field::ID, self.id),
            (field::STREAM_ID, self.id),
            (field::CPU, self.cpu.into()),
            (field::PERIOD, self.period),
        ];
        words(out, &fixed);
        if attr.samples(field::READ) {
            out.extend_from_slice(self.read.as_bytes());
        }
        if attr.samples(field::CALLCHAIN) {
            out.put_u64(self.callchain.len() as u64);
            out.extend_from_slice(self.callchain.as_bytes());
        }
        if attr.samples(field::RAW) {
            let padded = (self.raw.len() + 4).next_multiple_of(8) - 4;
            out.put_u32(padded as u32);
            out.extend_from_slice(self.raw);
            out.resize(out.len() + padded - self.raw.len(), 0);
        }
        if attr.samples(field::BRANCH_STACK) {
            let count = self.branches.len() / 3;
            let zeros = |bit, words| if attr.branch_sample_type & bit != 0 { words * 8 } else { 0 };
            out.put_u64(count as u64);
            out.resize(out.len() + zeros(BRANCH_HW_INDEX, 1), 0);
            out.extend_from_slice(self.branches.as_bytes());
            out.resize(out.len() + zeros(BRANCH_COUNTERS, count), 0);
        }
        if attr.samples(field::REGS_USER) {
            out.put_u64(self.regs_abi);
            out.extend_from_slice(self.user_regs.as_bytes());
        }
        if attr.samples(field::STACK_USER) {
            let room = self.user_stack.len().next_multiple_of(8);
            out.put_u64(room as u64);
            if room > 0 {
                out.extend_from_slice(self.user_stack);
                out.resize(out.len() + room - self.user_stack.len(), 0);
                out.put_u64(self.user_stack.len() as u64);
            }
        }
        let rest = [
            (field::WEIGHT | field::WEIGHT_STRUCT, self.weight),
            (field::DATA_SRC, 0),
            (field::TRANSACTION, 0),
            (field::REGS_INTR, 0),
            (field::PHYS_ADDR, 0),
            (field::CGROUP, self.cgroup),
            (field::DATA_PAGE_SIZE, 0),
            (field::CODE_PAGE_SIZE, 0),
            (field::AUX, 0),
        ];
        words(out, &rest);
    }
}

/// The words of a counter reading that come once, and those that come for each counter.
fn read_layout(attr: &Attr) -> (u64, u64) {
    use read_format::{GROUP, ID, LOST, TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING};
    let count = |bits: u64| u64::from((attr.read_format & bits).count_ones());
    (count(GROUP | TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING), 1 + count(ID | LOST))
}

/// Those before the last word of `bytes`, which counts them.
fn last_words(bytes: &[u8]) -> Option<Words<'_>> {
    let (words, count) = bytes.split_last_chunk()?;
    let len = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?;
    Some(Words::new(&words[words.len().checked_sub(len)?..]))
}

fn registers<'a>(input: &mut Cursor<'a>, mask: u64) -> Result<(u64, Words<'a>), Malformed> {
    let abi = input.u64()?;
    Ok((abi, input.words(if abi == 0 { 0 } else { mask.count_ones().into() })?))
}

/// Who caused a record that is not a sample, where and when.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SampleId {
    pub pid: u32,
    pub tid: u32,
    /// 0 stands for "before the recording began".
    pub time: u64,
    pub cpu: u32,
}

const ID_FIELDS: [u64; 6] =
    [field::TID, field::TIME, field::ID, field::STREAM_ID, field::CPU, field::IDENTIFIER];

impl SampleId {
    /// Reads it from the end of a record's body.
    pub fn parse(body: &[u8], attr: &Attr) -> Result<Self, Malformed> {
        let present = if attr.has(flag::SAMPLE_ID_ALL) { attr.sample_type } else { 0 };
        let size = 8 * ID_FIELDS.iter().filter(|&field| present & field != 0).count();
        let mut input = Cursor(&body[body.len().checked_sub(size).ok_or(Malformed)?..]);
        let mut word =
            |wanted, absent| if present & wanted != 0 { input.u64() } else { Ok(absent) };
        let task = word(field::TID, u64::MAX)?;
        let time = word(field::TIME, 0)?;
        word(field::ID, 0)?;
        word(field::STREAM_ID, 0)?;
        let cpu = word(field::CPU, ABSENT.into())? as u32;
        Ok(Self { pid: task as u32, tid: (task >> 32) as u32, time, cpu })
    }

    pub(crate) fn encode(&self, attr: &Attr, id: u64, out: &mut Vec<u8>) {
        let task = u64::from(self.pid) | u64::from(self.tid) << 32;
        for (field, value) in
            ID_FIELDS.into_iter().zip([task, self.time, id, id, self.cpu.into(), id])
        {
            if attr.has(flag::SAMPLE_ID_ALL) && attr.samples(field) {
                out.put_u64(value);
            }
        }
    }
}
