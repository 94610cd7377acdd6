# Copies the shop, then follows its log: rowferry watch pipelines/follow.yaml
source: ${SOURCE_URL}
target: ${TARGET_URL}
mode: cdc
defaults:
  deletes: mark
  metadata: [op, changed_at]
