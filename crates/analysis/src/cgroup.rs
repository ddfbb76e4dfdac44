//! What a cgroup's path says of the container in it.

/// Read from the layouts of systemd and of cgroupfs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Container {
    /// 64 hexadecimal digits.
    pub id: Option<String>,
    pub pod_uid: Option<String>,
}

impl Container {
    /// Where containers are nested, the innermost counts.
    pub fn of(cgroup_path: &str) -> Self {
        let parts = || cgroup_path.rsplit('/');
        Self { id: parts().find_map(container_id), pod_uid: parts().find_map(pod_uid) }
    }
}

fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn container_id(part: &str) -> Option<String> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // The monitor of CRI-O and Podman runs beside the container, under its id.
    (is_hex(id, 64) && !part.contains("conmon-")).then(|| id.to_owned())
}

fn pod_uid(part: &str) -> Option<String> {
    let name = part.split_once(".slice").map_or(part, |(name, _)| name);
    let uid =
        name.strip_prefix("pod").or_else(|| Some(name.rsplit_once("-pod")?.1))?.replace('_', "-");
    // A static pod's id is a hash without dashes.
    is_hex(&uid.replace('-', ""), 32).then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_layout() {
        let id = "0123456789abcdef".repeat(4);
        let uid = "6f1c2a9e-3b4d-4c5e-8f70-112233445566";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (path, in_container, in_pod) in [
            (format!("/system.slice/docker-{id}.scope"), true, false),
            (format!("/docker/{id}/init.scope"), true, false),
            (format!("/kubepods/burstable/pod{uid}/{id}"), true, true),
            (
                format!(
                    "/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"
                ),
                true,
                true,
            ),
            (format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"), true, true),
            (format!("/kubepods.slice/{slice}/crio-conmon-{id}.scope"), false, true),
            ("/system.slice/podman.service".to_owned(), false, false),
        ] {
            let expected = Container {
                id: in_container.then(|| id.clone()),
                pod_uid: in_pod.then(|| uid.into()),
            };
            assert_eq!(Container::of(&path), expected, "{path}");
        }
    }
}
