"""Files on a disk or in S3: atomic writes, copies, leases and a run's folder."""
