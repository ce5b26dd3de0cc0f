"""S3-compatible storage. Only `connection` imports boto3, and only when a request is about to be made."""
