"""The stages from a posterior to an arm. Each is a pure function on arrays with a leading batch axis.

    participants' data -> model -> posterior -> look -> weights -> ticket -> arm

The batch is one row in a live trial, the decisions in an audit, and the trials in a simulation.
"""
