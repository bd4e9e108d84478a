"""Users' CSV and Parquet files: `table` opens them, `cells` and `records` give them meaning, `writer` saves."""
