"""The journal: every enrolment and event, kept in Parquet files, so that they can be counted again."""
