"""Tables and their constraints. Writes belong in `runs.services`."""

from runs.models.agents import Agent, Revision, Snapshot
from runs.models.batteries import Battery, BatteryVersion, Task
from runs.models.findings import Finding
from runs.models.people import LoginLink, Person
from runs.models.runs import Attempt, GateResult, Run, Trial
from runs.models.sessions import Event, Instruction, ModelCall, Session
from runs.models.workers import EndpointQueue, Ticket, Worker

__all__ = [
    "Agent",
    "Attempt",
    "Battery",
    "BatteryVersion",
    "EndpointQueue",
    "Event",
    "Finding",
    "GateResult",
    "Instruction",
    "LoginLink",
    "ModelCall",
    "Person",
    "Revision",
    "Run",
    "Session",
    "Snapshot",
    "Task",
    "Ticket",
    "Trial",
    "Worker",
]
