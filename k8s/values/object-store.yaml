# Add to another file, for several nodes without a shared file system. The image needs s3fs.
storage:
  artifacts:
    url: s3://my-bucket/rollbook
    secret: s3-credentials  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  models:
    shared: false
