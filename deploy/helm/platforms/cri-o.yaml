# All but recent versions of CRI-O's profile refuse bpf or perf_event_open without SYS_ADMIN.
securityContext:
  seccompProfile: {type: Unconfined}
