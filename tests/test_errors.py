import pickle

from gesa import QueryError, Refused


def test_errors_can_leave_a_process_pool():
    for error in Refused("invalid", "why"), QueryError("internal", "why"):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), "why", vars(error))
