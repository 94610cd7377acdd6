# Every table of the source, under its own name.
source: ${SOURCE_URL}
target: ${TARGET_URL}
