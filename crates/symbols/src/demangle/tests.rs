use super::demangle;

/// Each mangled name is followed by what libstdc++, which perf calls, makes of it.
const CPP: &str = include_str!("names.txt");

#[test]
fn cpp_names_are_spelled_as_perf_spells_them() {
    let lines: Vec<_> = CPP.lines().collect();
    for [mangled, plain] in lines.as_chunks().0 {
        assert_eq!(demangle(mangled), *plain, "{mangled}");
    }
}

#[test]
fn rust_names_lose_their_hashes() {
    assert_eq!(
        demangle("_ZN4core3ptr13drop_in_place17h0123456789abcdefE"),
        "core::ptr::drop_in_place"
    );
    assert_eq!(
        demangle("_ZN3bee13Hive$LT$T$GT$3fly17h0123456789abcdefE.llvm.12"),
        "bee::Hive<T>::fly"
    );
    assert_eq!(demangle("_RNvCs1234_3bee3fly"), "bee::fly");
}

#[test]
fn a_version_stays_and_other_names_are_untouched() {
    assert_eq!(demangle("_ZNSi3getEv@@GLIBCXX_3.4"), "std::istream::get()@@GLIBCXX_3.4");
    for name in ["main", "_Z", "_Zé", "_ZGVcN4v_cos", "_Z3fooS9_", "_Z1fIT_EvT_", "ZN3fooE"] {
        assert_eq!(demangle(name), name);
    }
}

#[test]
fn a_name_made_to_exhaust_the_stack_or_the_memory_stays_mangled() {
    let deep = format!("_Z1f{}i", "P".repeat(50_000));
    let long = format!("_ZN{}Ev", "1a".repeat(30_000));
    let doubling: String = (0..35)
        .map(|n| char::from_digit(n, 36).unwrap().to_ascii_uppercase())
        .map(|n| format!("S_IS{n}_S{n}_E"))
        .collect();
    for name in [deep, long, format!("_Z1f1aIiE{doubling}")] {
        assert!(demangle(&name) == name);
    }
}

#[test]
fn a_name_cut_anywhere_gives_some_text() {
    for mangled in CPP.lines().step_by(2) {
        for len in 1..mangled.len() {
            assert!(!demangle(&mangled[..len]).is_empty());
        }
    }
}
