apiVersion: 1
providers:
  - { name: Geminga, type: file, options: { path: /dashboards } }
