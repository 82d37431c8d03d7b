"""Reading tables of cases: CSV and Parquet files, and data frames, a batch of rows at a time."""
