"""The attention operators of com.microsoft."""
