from tests.servers import database, postgres, s3, s3_server

__all__ = ["database", "postgres", "s3", "s3_server"]
