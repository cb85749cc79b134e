"""The record of a solve. Every solver reports here, so all are judged and limited alike."""
