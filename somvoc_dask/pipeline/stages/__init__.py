"""The stages: functions from an executor and frozen inputs to a frozen output."""
