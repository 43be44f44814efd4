{{/* The agent's config file. */}}
{{- define "stallscope.config" -}}
{{- include "stallscope.refuse" (list .Values.config (dict
  "history.directory" "set history.enabled and history.hostPath"
  "host.rootfs" "the chart mounts the node's files there"
  "http.debug_token" "it would show in a ConfigMap; set STALLSCOPE_HTTP__DEBUG_TOKEN from a Secret in extraEnv"
  "http.listen" "set port and ipv6"
  "kubernetes.api" "set kubernetesApi.enabled"
  "kubernetes.node_name" "each pod gets its own"
  "collectors.offcpu.user_stacks" "set userSymbols"
  "otlp.headers" "they would show in a ConfigMap; name a Secret in otlp.headersSecret"
)) }}
{{- $own := dict
  "history" (dict "directory" (dig "enabled" false (.Values.history | default dict) | ternary "/var/lib/stallscope/history" "off"))
  "host" (dict "rootfs" "/host")
  "http" (dict "listen" (printf "%s:%d" (.Values.ipv6 | ternary "[::]" "0.0.0.0") (int .Values.port)))
  "kubernetes" (dict "api" .Values.kubernetesApi.enabled)
  "collectors" (dict "offcpu" (dict "user_stacks" .Values.userSymbols))
}}
{{- include "stallscope.toml" (list "" (mergeOverwrite (deepCopy .Values.config) $own)) }}
{{- end }}

{{/* Takes a config, and the keys that it may not have, each with the reason. */}}
{{- define "stallscope.refuse" -}}
{{- $lines := include "stallscope.toml" (list "" (first .)) | printf "\n%s" }}
{{- range $key, $reason := last . }}
{{- if contains (printf "\n%s = " $key) $lines }}
{{- fail (printf "config.%s can't be set: %s" $key $reason) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes a prefix and a map, and gives dotted keys. Values are written as JSON, which TOML can read,
because toToml turns Helm's whole numbers into floats.
*/}}
{{- define "stallscope.toml" -}}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
{{- if kindIs "map" $value }}
{{- include "stallscope.toml" (list (printf "%s%s." $prefix $key) $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{- printf "%s%s = %s\n" $prefix $key (toRawJson $value) }}
{{- end }}
{{- end }}
{{- end }}
