{{/* What the enabled collectors need of the node, as YAML. */}}
{{- define "stallscope.needs" -}}
{{- $collectors := .Values.config.collectors }}
{{- $offcpu := $collectors.offcpu.enabled }}
{{- $syscalls := $collectors.syscalls.enabled }}
{{- $funclat := and $collectors.funclat.enabled (not (empty $collectors.funclat.functions)) }}
{{- $bpf := or $offcpu $syscalls $funclat $collectors.lbr.enabled }}
{{- $symbols := or (and $offcpu $collectors.offcpu.stacks) $funclat $collectors.lbr.enabled }}
{{- $userSymbols := and $symbols .Values.userSymbols }}
{{- $kretprobes := and $funclat (ne $collectors.funclat.mechanism "fexit") }}
capabilities:
  {{- if $bpf }}
  - BPF # loads the programs
  - PERFMON # attaches them, and lets them read the kernel's memory
  {{- end }}
  {{- if and $bpf .Values.raiseMemlock }}
  - SYS_RESOURCE # raises the memlock limit, against which Linux 5.10 counts maps
  {{- end }}
  {{- if $symbols }}
  - SYSLOG # shows the addresses in /proc/kallsyms
  {{- end }}
  {{- if $userSymbols }}
  - SYS_PTRACE # opens other processes' maps and roots
  - DAC_READ_SEARCH # reads their binaries, whoever owns them
  - CHECKPOINT_RESTORE # reads those that were deleted
  {{- end }}
tracefs: {{ or $syscalls $funclat }}
writableTracefs: {{ $kretprobes }}
# The runtimes' AppArmor profiles forbid writing under /sys, and reading the host's processes.
unconfined: {{ or $kretprobes $userSymbols }}
{{- end }}

{{- define "stallscope.securityContext" -}}
{{- $needs := include "stallscope.needs" . | fromYaml }}
{{- $added := concat ($needs.capabilities | default list) .Values.extraCapabilities | uniq }}
{{- /* Root, because runtimes give added capabilities to no other user. */}}
{{- $context := dict
  "privileged" false
  "allowPrivilegeEscalation" false
  "readOnlyRootFilesystem" true
  "runAsUser" 0
  "capabilities" (dict "drop" (list "ALL") "add" ($added | default list))
  "seccompProfile" (dict "type" "RuntimeDefault")
}}
{{- /* All but recent versions of CRI-O's profile refuse bpf or perf_event_open without SYS_ADMIN. */}}
{{- if and .Values.openshift (has "BPF" $added) }}
{{- $_ := set $context "seccompProfile" (dict "type" "Unconfined") }}
{{- end }}
{{- /* RuntimeDefault is left unsaid: a node without AppArmor refuses a pod that asks for it. */}}
{{- if and $needs.unconfined (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $_ := set $context "appArmorProfile" (dict "type" "Unconfined") }}
{{- end }}
{{- if dig "capabilities" "add" false .Values.securityContext }}
{{- fail "securityContext.capabilities.add would replace what the collectors need; use extraCapabilities" }}
{{- end }}
{{- /* The API server refuses both at once. */}}
{{- if .Values.securityContext.privileged }}
{{- $_ := unset $context "allowPrivilegeEscalation" }}
{{- end }}
{{- mergeOverwrite $context (deepCopy .Values.securityContext) | toYaml }}
{{- end }}
