"""The parts of the gate's property test.

agents   what is under test, and a model that always wants to act
till     the outside service, which answers as it is told to and lists what it received
tally    the oracle: what people said, held against what the service received
people   what one person can do, told to a server and to the tally
moves    what the test shuffles
"""
