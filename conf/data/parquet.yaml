# Parquet files. They need the `parquet` extra.
_target_: framework.sources.Parquet
root: null
range: auto
val_fraction: 0.1
