"""Runs SQL that fills the table `access` from Kafka, and prints its rows as lines of JSON.

The arguments are a folder for the database, the SQL, and the number of rows to wait for.
"""

import sys
import time

from chdb import session

folder, sql, count = sys.argv[1:]
database = session.Session(folder)
for statement in filter(str.strip, sql.split(";")):
    database.query(statement)

deadline = time.monotonic() + 120
while int(database.query("SELECT count() FROM access", "CSV").bytes()) < int(count):
    if time.monotonic() > deadline:
        problems = database.query("SELECT exceptions.text FROM system.kafka_consumers")
        sys.exit(f"the rows did not arrive: {problems}")
    time.sleep(0.2)

rows = "SELECT * FROM access SETTINGS output_format_json_quote_64bit_integers = 0"
sys.stdout.buffer.write(database.query(rows, "JSONEachRow").bytes())
database.close()
