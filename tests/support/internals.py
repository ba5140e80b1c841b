def session_of(client):
    """Returns the Session of a client that holds its embedded store."""
    return client._transport._session
