apiVersion: v2
name: stallscope
description: Tells what a slow pod is waiting for, and who is to blame
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [observability, ebpf, prometheus, opentelemetry, scheduler]
