"""Specs as an earlier release could have stored them, and saving now refuses."""

import json

from support.database import database_of


def rewrite_stored(server, table, org, old, new):
    """Replace a text in the organisation's stored specs, before the server has used them."""
    query = f"UPDATE {table} SET spec = replace(spec::text, %s, %s)::json WHERE org = %s"
    with database_of(server) as db:
        db.execute(query, (json.dumps(old), json.dumps(new), org))
