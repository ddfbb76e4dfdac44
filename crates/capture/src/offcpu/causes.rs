//! Attaches the programs of `offcpu_causes.h`, which tell an interrupt's wake-ups from a task's.

use libbpf_rs::{ErrorKind, Link};

use super::skeleton::{OffcpuProgs, OpenOffcpuProgs};
use crate::sys::Cause;

pub fn set_autoload(progs: &mut OpenOffcpuProgs<'_>, load: bool) {
    for program in [
        &mut progs.perfbee_hard_in,
        &mut progs.perfbee_hard_out,
        &mut progs.perfbee_timer_in,
        &mut progs.perfbee_timer_out,
        &mut progs.perfbee_soft_in,
        &mut progs.perfbee_soft_out,
        &mut progs.perfbee_disk_done,
        &mut progs.perfbee_packet_in,
        &mut progs.perfbee_packet_out,
        &mut progs.perfbee_work_in,
        &mut progs.perfbee_work_out,
    ] {
        program.set_autoload(load);
    }
}

pub fn attach(progs: &OffcpuProgs<'_>) -> Result<Vec<Link>, Cause> {
    // What ends a cause comes before what begins it. x86 has interrupts that pass no handler.
    let hooks = [
        (&progs.perfbee_hard_out, "irq_handler_exit"),
        (&progs.perfbee_hard_in, "irq_handler_entry"),
        (&progs.perfbee_hard_out, "irq_work_exit"),
        (&progs.perfbee_hard_in, "irq_work_entry"),
        (&progs.perfbee_hard_out, "call_function_single_exit"),
        (&progs.perfbee_hard_in, "call_function_single_entry"),
        (&progs.perfbee_timer_out, "hrtimer_expire_exit"),
        (&progs.perfbee_timer_in, "hrtimer_expire_entry"),
        (&progs.perfbee_soft_out, "softirq_exit"),
        (&progs.perfbee_soft_in, "softirq_entry"),
        (&progs.perfbee_work_in, "workqueue_execute_start"),
        (&progs.perfbee_work_out, "workqueue_queue_work"),
        (&progs.perfbee_packet_in, "netif_receive_skb"),
        (&progs.perfbee_packet_out, "netif_rx"),
        (&progs.perfbee_disk_done, "block_rq_complete"),
    ];
    let mut links = Vec::new();
    for (program, tracepoint) in hooks {
        match program.attach_raw_tracepoint(tracepoint) {
            Ok(link) => links.push(link),
            // A kernel that lacks the tracepoint lacks that cause.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(links)
}
