from tests.servers import database, postgres_port, s3, s3_server

__all__ = ["database", "postgres_port", "s3", "s3_server"]
