//! What x86-64 instructions do to `rsp` and `rbp`.

use iced_x86::Register::{BP, BPL, EBP, ESP, RBP, RIP, RSP, SP, SPL};
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

use super::instruction::Effect::{self, Clobber, Load, Set, Store};
use super::instruction::Register::{self, Frame, Stack};
use super::instruction::{Flow, Instruction};

pub(super) fn decode(code: &[u8], at: usize) -> Option<Instruction> {
    let mut decoder =
        Decoder::try_with_ip(64, code.get(at..)?, at as u64, DecoderOptions::NONE).ok()?;
    let it = Some(decoder.decode()).filter(|it| !it.is_invalid())?;
    let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64() as usize);
    let flow = match (it.mnemonic(), target) {
        (Mnemonic::Call, _) => Flow::Call(target),
        (Mnemonic::Jmp, Some(target)) => Flow::Jump(target),
        (Mnemonic::Jmp, None) if it.memory_base() == RIP => Flow::TailCall,
        (Mnemonic::Ret, _) => Flow::Return,
        (Mnemonic::Jmp | Mnemonic::Hlt | Mnemonic::Int3 | Mnemonic::Ud2 | Mnemonic::Enter, _) => {
            Flow::Stop
        }
        (_, Some(target)) => Flow::Branch(target),
        (_, None) => Flow::Next,
    };
    let effects = if matches!(flow, Flow::Next) { effects(&it) } else { Vec::new() };
    Some(Instruction { effects, flow, next: it.next_ip() as usize })
}

pub(super) fn pop(register: Option<Register>) -> Vec<Effect> {
    register.map(|it| Load(it, Stack, 0)).into_iter().chain([Set(Stack, Stack, 8)]).collect()
}

fn whole(register: iced_x86::Register) -> Option<Register> {
    [(RSP, Stack), (RBP, Frame)].into_iter().find(|it| it.0 == register).map(|it| it.1)
}

fn any_part(register: iced_x86::Register) -> Option<Register> {
    match register {
        RSP | ESP | SP | SPL => Some(Stack),
        RBP | EBP | BP | BPL => Some(Frame),
        _ => None,
    }
}

fn effects(it: &iced_x86::Instruction) -> Vec<Effect> {
    let (first, second) = (whole(it.op0_register()), whole(it.op1_register()));
    let memory = whole(it.memory_base()).filter(|_| it.memory_index() == iced_x86::Register::None);
    let memory = memory.map(|base| (base, it.memory_displacement64() as i64));
    let constant = it.try_immediate(1).ok().map(|value| value as i64);
    let effect = match (it.mnemonic(), first, second, memory, constant) {
        (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
            return vec![Store(first, Stack, -8), Set(Stack, Stack, -8)];
        }
        (Mnemonic::Pop | Mnemonic::Popfq, ..) => return pop(first),
        (Mnemonic::Leave, ..) => return [vec![Set(Stack, Frame, 0)], pop(Some(Frame))].concat(),
        (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt, ..) => return Vec::new(),
        (Mnemonic::Mov, Some(to), Some(from), ..) => Set(to, from, 0),
        (Mnemonic::Mov, Some(to), _, Some((base, offset)), _) => Load(to, base, offset),
        (Mnemonic::Mov, _, Some(_), Some((base, offset)), _) => Store(second, base, offset),
        (Mnemonic::Lea, Some(to), _, Some((base, offset)), _) => Set(to, base, offset),
        (Mnemonic::Add, Some(to), _, _, Some(more)) => Set(to, to, more),
        (Mnemonic::Sub, Some(to), _, _, Some(less)) => Set(to, to, less.wrapping_neg()),
        (mnemonic, ..) => {
            let writes_two = matches!(mnemonic, Mnemonic::Xchg | Mnemonic::Xadd | Mnemonic::Mulx);
            let written = [it.op0_register(), it.op1_register()].into_iter();
            return written
                .take(1 + usize::from(writes_two))
                .filter_map(any_part)
                .map(Clobber)
                .collect();
        }
    };
    vec![effect]
}
