# A Hugging Face image folder, with metadata.jsonl or metadata.csv.
_target_: framework.sources.HuggingFace
root: null
range: auto
val_fraction: 0.1
